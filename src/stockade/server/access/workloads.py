"""Authenticates a request by a workload's own token: one that a trusted issuer signed, such as a cluster or a CI."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from stockade.model import clock, limits
from stockade.model.errors import Unauthenticated, Unavailable
from stockade.model.text import printable, quoted
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.hosts import join_port
from stockade.server.access.issuer import Issuer, claim, stated_issuer
from stockade.server.access.issuer_client import Document, IssuerClient
from stockade.server.audit.trail import Trail
from stockade.server.callers import WORKLOAD_TOKEN, Caller
from stockade.server.sign_on_settings import OWN_CLUSTER, WorkloadRule, WorkloadSettings
from stockade.server.store.tokens import Token

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_LATEST = 2**33  # Seconds since 1970. A claim may be any number, and a timer may not.


class Workloads:
    """The trusted issuers and their rules. Nothing is stored: each request's token is checked, on any replica."""

    def __init__(
        self, settings: Sequence[WorkloadSettings], trail: Trail, roots: str, proxy: CorporateProxy | None
    ) -> None:
        self._issuers = {each.issuer: (each, _issuer(each, IssuerClient(roots, proxy))) for each in settings}
        self._trail = trail
        self._recorded: dict[bytes, None] = {}  # The hashes of the latest tokens, oldest first.

    async def find(self, text: str) -> Token:
        """What it stands for. Its `expires` is when the requests that are open under it end."""
        stated = stated_issuer(text) if len(text) <= limits.WORKLOAD_TOKEN_BYTES else None
        if not isinstance(stated, str):
            raise Unauthenticated("the token is malformed, or too long; give a whole one")
        if stated not in self._issuers:
            raise Unauthenticated(f"the token's issuer {quoted(stated)} is not trusted; an admin can add it")
        settings, issuer = self._issuers[stated]
        claims = await issuer.verify(text, settings.audience)
        subject = f"{printable(claims['sub'])[:255]} of {settings.issuer}"
        if (rule := next((each for each in settings.rules if _fits(each, claims)), None)) is None:
            raise Unauthenticated(f"no rule gives a role to {subject}; an admin can add one")
        caller = Caller(f"{settings.name}:{rule.user}", rule.role)
        if (digest := hashlib.sha256(text.encode()).digest()) not in self._recorded:
            self._trail.note(caller, "workload.login", f"{subject} as {rule.role}")
            self._recorded[digest] = None
            if len(self._recorded) > limits.WORKLOAD_TOKENS_RECORDED:
                del self._recorded[next(iter(self._recorded))]
        ends = min(claims["exp"], _LATEST) + settings.grace
        return Token(WORKLOAD_TOKEN, caller.user, caller.role, clock.now(), int(ends * clock.SECOND))


def _fits(rule: WorkloadRule, claims: Document) -> bool:
    return all(_matches(pattern, claim(claims, name)) for name, pattern in rule.patterns.items())


def _matches(pattern: str, value: object) -> bool:
    """Only `*` is special. Of a list, one item has to fit."""
    pattern = re.sub(r"[?[]", r"[\g<0>]", pattern)
    values = value if isinstance(value, list) else [value]
    texts = (each if isinstance(each, str) else json.dumps(each) for each in values if isinstance(each, str | int))
    return any(fnmatchcase(each, pattern) for each in texts)


def _issuer(settings: WorkloadSettings, client: IssuerClient) -> Issuer:
    if (url := settings.keys) is None:
        return Issuer(settings.issuer, client)
    return Issuer(settings.issuer, client, _keys_of_own_cluster if url == OWN_CLUSTER else lambda: client.get(url))


async def _keys_of_own_cluster() -> Document:
    """By default, every service account may read them, and no stranger."""
    try:
        place = join_port(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]))
        client = IssuerClient((SERVICE_ACCOUNT / "ca.crt").read_text(), None)
        token = (SERVICE_ACCOUNT / "token").read_text().strip()
    except (KeyError, OSError):
        raise Unavailable(f"`keys: {OWN_CLUSTER}` is for a server in a pod; give `keys` a URL, or remove it") from None
    return await client.get(f"https://{place}/openid/v1/jwks", {"Authorization": f"Bearer {token}"})
