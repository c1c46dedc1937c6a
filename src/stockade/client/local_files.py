"""Files on the caller's machine that a request names: policies, profiles, templates and image archives.

The server may be elsewhere, so the command and the SDK send a file's text, or its absolute path.
"""

import json
import os
from collections.abc import Mapping

from stockade.model import limits
from stockade.model.errors import InvalidInput, NotFound
from stockade.model.options import PolicySource
from stockade.model.text import is_name
from stockade.text.decoding import Mistake, decode


def policy_request(policy: PolicySource) -> dict[str, str] | str:
    if isinstance(policy, Mapping):
        return {"text": json.dumps(policy, indent=1, ensure_ascii=False), "source": "policy"}
    text = os.fspath(policy)
    is_file = (os.path.lexists(text) and not os.path.isdir(text)) or not isinstance(policy, str) or not is_name(text)
    return policy_file(text) if is_file else text


def policy_file(file: str) -> dict[str, str]:
    source = os.fsencode(file if len(file) <= 60 else os.path.basename(file)).decode(errors="replace")
    return {"text": read_text(file, "policy"), "source": source}


def read_text(file: str, what: str) -> str:
    try:
        with open(file, "rb") as opened:
            data = opened.read(limits.POLICY_BYTES + 1)
        if len(data) > limits.POLICY_BYTES:
            raise Mistake(1, f"the file is larger than {limits.POLICY_BYTES} bytes; is it the {what}?")
        text = decode(data)
        if "\0" in text:
            raise Mistake(
                text.count("\n", 0, text.index("\0")) + 1,
                f"this is not UTF-8 text; if it is the {what}, save it as UTF-8",
            )
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else InvalidInput
        raise kind(f"cannot read the {what} {file}: {error.strerror}; check the path") from None
    except Mistake as mistake:
        raise InvalidInput(f"{file}:{mistake.line}: {mistake}") from None
    return text


def image_reference(reference: str, base: str = "") -> str:
    from stockade.model.image_names import InFile, parse_image  # Its patterns would slow the start of every `exec`.

    name = parse_image(reference)
    if isinstance(name, InFile):
        return str(name._replace(path=os.path.abspath(os.path.join(base, os.path.expanduser(name.path)))))
    return reference
