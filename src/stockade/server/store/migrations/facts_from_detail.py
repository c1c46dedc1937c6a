"""The facts of a record that 0.1.0 wrote, which has them only in the English of its `detail`.

Nothing else reads that text. It serves the migration of stored records, and those still in a spool at the upgrade.
"""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import msgspec

from stockade.model.facts import NO_FACTS, Cause, Facts, RuleDenial, bounded
from stockade.model.push import Push

_CUT_AT = 1024
_PUSH = re.compile(r"(?:\A|; )git push((?: [^ ]*)*)\Z")
_FAILURE = re.compile(
    r"(origin-(?:down|unresolved|timeout|tls|broke-off)|corporate-proxy|credential-renewal|unscrubbable|stockade): "
)
_DENIAL = re.compile(r"the (ceiling )?policy (.*)", re.DOTALL)
_CAUSES = {
    Cause.ADDRESS: re.compile("denies the address "),
    Cause.NO_HTTP_RULE: re.compile("has no HTTP rule "),
    Cause.NO_GIT_RULE: re.compile("has no git rule "),
    Cause.GIT_PUSH: re.compile("allows no push to ([^;]*)"),
    Cause.GIT_DELETE: re.compile("allows no deletion of ([^;]*)"),
    Cause.GIT_OPTION: re.compile("allows no push option ([^;]*)"),
}


def facts_from_detail(record: Mapping[Any, Any]) -> str | None:
    """As the column `facts` holds them."""
    detail, is_allowed = record["detail"], record["verdict"] == "allow"
    if not isinstance(detail, str) or record["action"] is not None:
        return None
    push = _PUSH.search(detail) if str(record["path"]).endswith("/git-receive-pack") else None
    failure = _FAILURE.match(detail) if is_allowed else None
    is_cut = push is not None and len(detail) >= _CUT_AT
    facts = Facts(
        push=Push.of(filter(None, push[1].split(" ")[: -1 if is_cut else None])) if push else None,
        failure=failure[1] if failure else None,
        denial=_denial(detail) if not is_allowed and record["reason"] in ("rule", "no-rule", "http-rule") else None,
        tcp=is_allowed and detail == "protocol: tcp",
        truncated=is_cut,
    )
    return None if facts == NO_FACTS else msgspec.json.encode(bounded(facts)).decode()


def _denial(detail: str) -> RuleDenial | None:
    if not (said := _DENIAL.match(detail)):
        return None
    for cause, words in _CAUSES.items():
        if found := words.match(said[2]):
            return RuleDenial(bool(said[1]), cause, unquote(found[1]) if words.groups else None)
    return RuleDenial(by_ceiling=True) if said[1] else None
