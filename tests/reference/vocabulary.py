"""Public words whose pages are written by hand: the variables, and those of an audit record."""

import re
from pathlib import Path

import stockade
from stockade.model import facts, record
from stockade.model.spec import State

_BETWEEN_OUR_PROCESSES = {"STOCKADE_SIDECAR", "STOCKADE_CREDENTIAL"}


def variables():
    source = "".join(each.read_text() for each in Path(stockade.__file__).parent.rglob("*.py"))
    return set(re.findall(r'"(STOCKADE_[A-Z_]*[A-Z])"', source)) - _BETWEEN_OUR_PROCESSES


def surface():
    return {
        "variables": variables(),
        "sandbox states": State,
        "record fields": [*record.Subject.__annotations__, *record.Event._fields],
        "record facts": facts.Facts.__struct_fields__,
        **{f"record {each.__name__.lower()}s": each for each in (record.Kind, record.Verdict, record.Reason)},
    }
