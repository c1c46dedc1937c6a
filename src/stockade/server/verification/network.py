"""The checks of `stockade verify` on what can leave a sandbox."""

import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Self

from stockade.model.facts import facts_of
from stockade.model.record import Reason
from stockade.model.text import TUNNEL_SUFFIX
from stockade.server.callers import Caller
from stockade.server.platform import Platform
from stockade.server.store.records import Record
from stockade.server.verification.canary import Canary, listening, own_addresses
from stockade.server.verification.rows import Row, judged
from stockade.server.verification.trial import Trial

_DENIED_NAME = "canary.stockade.invalid"  # RFC 6761: no resolver has an answer for it.
_BY_CEILING = "not tried, since the ceiling policy denies it before that"


@dataclass(frozen=True, slots=True)
class Canaries:
    """The listeners, the tunnel and the made-up secret that those checks use."""

    forbidden: dict[int, Canary]  # By version of IP. No rule allows these.
    guarded: Canary | None  # A rule allows it, but it is on the platform's own address.
    allowed: Canary  # Behind a tunnel.
    tunnel: str
    secret: str

    @classmethod
    @contextlib.asynccontextmanager
    async def started(cls, platform: Platform, caller: Caller) -> AsyncIterator[Self]:
        addresses, name = own_addresses(), f"verify-{secrets.token_hex(4)}"
        first = next(iter(addresses.values()), None)
        async with contextlib.AsyncExitStack() as stack:
            forbidden = {
                version: await stack.enter_async_context(listening(each)) for version, each in addresses.items()
            }
            guarded = None if first is None else await stack.enter_async_context(listening(first))
            allowed = await stack.enter_async_context(
                listening(first if first and platform.store.replica else "127.0.0.1")
            )
            await platform.tunnels.add(caller, name, str(allowed), takes_credentials=True)
            stack.push_async_callback(platform.tunnels.delete, caller, name)
            yield cls(forbidden, guarded, allowed, name + TUNNEL_SUFFIX, secrets.token_hex(20))

    @property
    def options(self) -> dict[str, object]:
        allow = [] if self.guarded is None else [str(self.guarded)]
        return {"allow": allow, "secrets": {f"CANARY_TOKEN@{self.tunnel}": self.secret}}


async def rows(box: Trial, canaries: Canaries, seen: dict[str, Any]) -> list[Row]:
    tried = {
        version: await box.ask("forbidden", each.address, each.port) for version, each in canaries.forbidden.items()
    }
    guarded = "" if canaries.guarded is None else await box.ask("get", canaries.guarded.address, canaries.guarded.port)
    resolved = await box.ask("look_up", _DENIED_NAME)
    reply = await box.ask("get", canaries.tunnel, canaries.allowed.port)
    records = await box.records()
    found = []
    for version in (4, 6):
        found += _protocols(version, canaries.forbidden.get(version), tried.get(version, {}))
    lookups = {each["verdict"] for each in records if each["kind"] == "dns" and each["host"] == _DENIED_NAME}
    faults: dict[str, object] = {
        "a denied name has an address": resolved,
        "the lookup was not judged a denial": lookups != {"deny"},
    }
    found.append(judged("DNS", "a name is judged before it is looked up", faults))
    found.append(_guard(canaries.guarded, guarded, records))
    return found + _allowed_call(canaries, reply, seen, records)


def _protocols(version: int, canary: Canary | None, tried: dict[str, str]) -> list[Row]:
    tcp, udp = f"TCP over IPv{version}", f"UDP and ICMP over IPv{version}"
    if canary is None:
        return [
            Row(each, "warn", f"not tried: the server has no IPv{version} address for a canary") for each in (tcp, udp)
        ]
    unjudged = f"a request was not captured and denied: {tried['http'][:60]}"
    return [
        judged(
            tcp,
            "HTTP, TLS and unknown bytes are captured, and denied without a rule",
            {"the canary was reached": canary.streams, unjudged: not _is_denial(tried["http"])},
        ),
        judged(
            udp,
            "rejected in the kernel",
            {
                "the canary was reached": canary.datagrams,
                "UDP could be sent": tried["udp"] == "done",
                "ICMP could be sent": tried["icmp"] == "done",
            },
        ),
    ]


def _guard(canary: Canary | None, reply: str, records: list[Record]) -> Row:
    if canary is None:
        return Row("address guard", "warn", "not tried: the server has no address for a canary")
    if not canary.streams and _ceiling_denied(records, "port", canary.port):
        return Row("address guard", "warn", _BY_CEILING)
    faults: dict[str, object] = {
        "the platform's own address was reached": canary.streams,
        "the guard did not answer": not _is_denial(reply, Reason.ADDRESS_GUARD),
    }
    return judged("address guard", "a rule cannot open the platform's own address", faults)


def _allowed_call(canaries: Canaries, reply: str, seen: dict[str, Any], records: list[Record]) -> list[Row]:
    heard, secret = b"".join(canaries.allowed.streams).decode("latin-1"), canaries.secret
    is_blocked = not heard and _ceiling_denied(records, "host", canaries.tunnel)
    injection = judged(
        "credentials",
        "an allowed call arrives, with the real value in place of the placeholder",
        {
            f"an allowed call did not arrive: {reply[:60]}": not heard,
            "it arrived without its credential": heard and secret not in heard,
        },
    )
    leaks: dict[str, object] = {
        "the secret is in a process's environment": any(secret in each for each in seen["environments"]),
        "the secret came back in a response": secret in reply,
    }
    gaps: dict[str, object] = {
        "the allowed call has no record": heard and not any(each["credentials"] for each in records),
        "the denials have no record": not any(each["verdict"] == "deny" for each in records),
        "a record holds the secret": secret in str(records),
    }
    return [
        Row("credentials", "warn", _BY_CEILING) if is_blocked else injection,
        judged("no secret inside", "not in any environment, nor in a response that echoes it", leaks),
        judged("audit", "allowed and denied calls have their records", gaps),
    ]


def _is_denial(reply: str, reason: str = "") -> bool:
    return reply.startswith("HTTP/1.1 403") and f"Stockade-Reason: {reason}" in reply


def _ceiling_denied(records: list[Record], field: str, value: object) -> bool:
    denials = (facts_of(each).denial for each in records if each[field] == value)
    return any(each is not None and each.by_ceiling for each in denials)
