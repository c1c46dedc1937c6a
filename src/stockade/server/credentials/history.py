"""The former values of stored credentials, which grants carry so that responses are still scrubbed of them."""

import functools
import json

from stockade.model.secret import Secret
from stockade.policy.grant import Value
from stockade.policy.patterns import HostPattern
from stockade.server.credentials import values
from stockade.server.store.credentials import StoredCredential
from stockade.server.store.former_values import ByCredential, CredentialId, FormerValue

Known = tuple[tuple[HostPattern, ...], Value]  # A value, with the hosts that may have been sent it.


class History:
    """The vault's parsed copy of those values, by credential."""

    def __init__(self) -> None:
        self._stored: ByCredential = {}
        self._parsed: dict[CredentialId, list[Known]] = {}

    def of(self, credential: CredentialId) -> list[Known]:
        return self._parsed.get(credential, [])

    def replace(self, stored: ByCredential) -> set[CredentialId]:
        """Returns the credentials that have other values now."""
        changed = {each for each in stored if stored[each] != self._stored.get(each)}
        self._parsed = {
            each: list(map(_parse, stored[each])) if each in changed else self._parsed[each] for each in stored
        }
        self._stored = stored
        return changed


def as_former(stored: StoredCredential, value: Value) -> FormerValue:
    if value.aws_key_id is None:
        return FormerValue(stored.hosts, False, value.secret.reveal())
    parts = {"AccessKeyId": value.aws_key_id, "SecretAccessKey": value.secret, "SessionToken": value.aws_session}
    text = json.dumps({name: each.reveal().decode() for name, each in parts.items() if each})
    return FormerValue(stored.hosts, True, text.encode())


def _parse(former: FormerValue) -> Known:
    value = values.parse_aws(former.text.decode(), "a former value") if former.aws else Value(Secret(former.text))
    return _patterns(former.hosts), value


@functools.lru_cache
def _patterns(hosts: tuple[str, ...]) -> tuple[HostPattern, ...]:
    return tuple(map(HostPattern.parse, hosts))
