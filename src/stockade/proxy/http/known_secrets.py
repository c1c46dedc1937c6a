"""Tells the scrubber which secrets to look for in the responses from each host."""

from collections.abc import Iterator, Sequence

from stockade.policy.grant import Credential
from stockade.policy.hosts import Host
from stockade.policy.patterns import HostPattern
from stockade.wire.scrub.encodings import Pair, SecretEncodings, spellings

_Hosts = tuple[HostPattern, ...]


class KnownSecrets:
    """One grant's secrets by host. A search is compiled when first needed, and serves all later connections."""

    def __init__(self, credentials: Sequence[Credential] = ()) -> None:
        self.placeholders = {text for each in credentials for text in (each.placeholder, each.aws_key_id) if text}
        self._by_hosts: dict[_Hosts, list[Credential]] = {}
        for each in credentials:
            self._by_hosts.setdefault(each.hosts, []).append(each)
        self._prepared: dict[tuple[_Hosts, ...], SecretEncodings] = {}

    def encodings_for(self, host: Host) -> SecretEncodings:
        """On every port: what a host was told on one, it can tell on another."""
        matching = tuple(hosts for hosts in self._by_hosts if any(each.matches_host(host) for each in hosts))
        if matching not in self._prepared:
            credentials = (each for hosts in matching for each in self._by_hosts[hosts])
            self._prepared[matching] = SecretEncodings(pair for each in credentials for pair in _to_scrub(each))
        return self._prepared[matching]


def _to_scrub(credential: Credential) -> Iterator[Pair]:
    if (value := credential.value) is None:
        return
    yield from spellings(value.secret.reveal(), credential.placeholder)
    if value.aws_key_id is not None and credential.aws_key_id is not None:
        yield from spellings(value.aws_key_id.reveal(), credential.aws_key_id)
    if value.aws_session is not None:
        yield from spellings(value.aws_session.reveal(), credential.placeholder)
