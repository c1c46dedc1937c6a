"""Work out what a sandbox may do now, and put that in force."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterator

from stockade.model.errors import InvalidInput, Unavailable
from stockade.model.record import Reason, Transport
from stockade.model.secret import Secret
from stockade.model.text import printable
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import USUAL_HEADERS, Credential, Grant, Identity
from stockade.policy.hosts import Host, Target
from stockade.policy.loader import check_credentials
from stockade.policy.patterns import HostPattern
from stockade.policy.rules import Policy
from stockade.server.credentials import Credentials
from stockade.server.data_plane import DataPlane
from stockade.server.placeholders import placeholder_for
from stockade.server.policies import Policies
from stockade.server.requests import PolicyText
from stockade.server.sandboxes import Sandbox, Sandboxes
from stockade.store.policies import CEILING
from stockade.store.sandboxes import PolicyChoice
from stockade.store.store import Store

CA_KEY, PROXY_PASSWORD = "ca-key", "proxy-password"


def secret_key(variable: str) -> str:
    """Where a `--secret` is kept among a sandbox's secrets and placeholders."""
    return f"secret:{variable}"


class Grants:
    def __init__(
        self,
        store: Store,
        sandboxes: Sandboxes,
        policies: Policies,
        credentials: Credentials,
        data_plane: DataPlane,
    ) -> None:
        self._store, self._sandboxes, self._data_plane = store, sandboxes, data_plane
        self._policies, self._credentials = policies, credentials

    async def choose(
        self, owner: str, given: PolicyText | str | None, variables: set[str]
    ) -> tuple[PolicyChoice, Policy | None, list[str]]:
        """Check `--policy`. Returns the choice, the policy if it is the sandbox's own, and warnings."""
        if given is None:
            return PolicyChoice(), None, []
        if isinstance(given, str):
            self._check_credentials(owner, self._policies.named(given).policy or Policy.EMPTY, variables)
            return PolicyChoice(name=given), None, []
        source = printable(given.source)
        loaded = await self._policies.parse(given.text, source)
        self._check_credentials(owner, loaded.policy, variables)
        text_hash = await asyncio.to_thread(self._store.policies.keep_text, given.text)
        return PolicyChoice(hash=text_hash, source=source), loaded.policy, list(loaded.warnings)

    def missing_credentials(self, owner: str, policy: Policy) -> list[str]:
        """A message for each that `owner` lacks. Raises if the policy sends one beyond its hosts."""
        held = {name: self._credentials.usable(owner, name) for name in sorted(policy.credentials)}
        check_credentials(policy, {name: each.hosts for name, each in held.items() if each})
        return [
            f"{policy.where_credential(name)}: there is no credential {name}; "
            f"store it with `stockade credential set {name} --env VAR --host HOST`"
            for name, each in held.items()
            if each is None
        ]

    def _check_credentials(self, owner: str, policy: Policy, variables: set[str]) -> None:
        if missing := self.missing_credentials(owner, policy):
            raise InvalidInput("\n".join(missing))
        taken = set(variables)
        for name in sorted(policy.credentials):
            if (held := self._credentials.usable(owner, name)) and (variable := held.stored.env):
                if variable in taken:
                    place = policy.where_credential(name)
                    raise InvalidInput(
                        f"{place}: {name} sets {variable}, and so does an option or another credential; drop one"
                    )
                taken.add(variable)

    def prepare(self, sandbox: Sandbox) -> Grant:
        """Never waits, so that of two changes the later is always the one that ends up in force."""
        policy, effective = self._effective(sandbox)
        named = list(self._credentials_of(sandbox, policy))
        sandbox.variables = {variable: each.placeholder.decode() for variable, each in reversed(named) if variable}
        stored, secrets = sandbox.stored, sandbox.secrets
        identity = Identity(stored.ca_certificate or "", secrets[CA_KEY], secrets[PROXY_PASSWORD])
        subject = dataclasses.replace(sandbox.subject, policy=effective.digest)
        sandbox.grant = Grant(stored.id, subject, identity, effective, tuple(each for _, each in named))
        return sandbox.grant

    async def issue(self, sandbox: Sandbox) -> None:
        grant, parts = self.prepare(sandbox), self._parts(sandbox.stored.policy)
        await self._data_plane.grant(grant)
        with contextlib.suppress(Unavailable):  # A full disk must not keep a stricter policy from taking effect.
            await asyncio.to_thread(
                self._store.policies.keep_effective, grant.policy.digest, sandbox.stored.owner, parts
            )

    async def revoke(self, sandbox: Sandbox) -> None:
        sandbox.grant = None
        await self._data_plane.revoke(sandbox.stored.id)

    async def refresh(self, sandbox: Sandbox) -> None:
        if sandbox.grant is not None:
            placeholders = sandbox.stored.placeholders
            await self.issue(sandbox)
            if sandbox.stored.placeholders != placeholders:
                await self._sandboxes.save_if_possible(sandbox)

    async def refresh_all(self) -> None:
        await asyncio.gather(*map(self.refresh, self._sandboxes))

    def _effective(self, sandbox: Sandbox) -> tuple[Policy, EffectivePolicy]:
        choice, current = sandbox.stored.policy, self._policies.current
        if choice.name is not None:
            own = current[choice.name].policy if choice.name in current else None
        else:
            own = sandbox.own_policy if choice.hash else Policy.EMPTY
        ceiling = current.get(CEILING)
        if own is None or (ceiling is not None and ceiling.policy is None):
            which = "ceiling policy" if own else f"policy {choice.name or choice.source}"
            detail = f"the {which} was deleted or cannot be read; set it again"
            return Policy.EMPTY, EffectivePolicy.refusing(Reason.POLICY_UNRESOLVED, detail)
        policy = own.allowing(choice.allow).allowing(choice.secret_hosts, "--secret")
        return policy, EffectivePolicy(policy, ceiling.policy if ceiling else None)

    def _parts(self, choice: PolicyChoice) -> dict[str, object]:
        hashes = {name: each.version.hash for name, each in self._policies.current.items()}
        text_hash = hashes.get(choice.name) if choice.name else choice.hash
        return {
            "text": text_hash,
            "allow": [*choice.allow, *choice.secret_hosts],
            "ceiling": hashes.get(CEILING),
        }

    def _credentials_of(self, sandbox: Sandbox, policy: Policy) -> Iterator[tuple[str | None, Credential]]:
        """Each with the variable that holds its placeholder."""
        for variable, hosts in sandbox.stored.secret_hosts.items():
            value = sandbox.secrets[secret_key(variable)]
            placeholder = _placeholder(sandbox, secret_key(variable), value)
            yield (
                variable,
                Credential(variable, placeholder, value, tuple(map(HostPattern.parse, hosts)), by_rule=False),
            )
        for name in sorted(policy.credentials):
            if (held := self._credentials.usable(sandbox.stored.owner, name)) is not None:
                placeholder = _placeholder(sandbox, f"credential:{name}", held.value)
                headers = USUAL_HEADERS | {each.lower().encode() for each in held.stored.headers}
                query = frozenset(held.stored.query)
                yield (
                    held.stored.env,
                    Credential(name, placeholder, held.value, held.hosts, True, headers, query),
                )


def idle_secrets(grant: Grant) -> list[str]:
    """A warning for each `--secret` whose host the policy denies, or does not intercept."""
    warnings = []
    for credential in (each for each in grant.credentials if not each.by_rule):
        for pattern in credential.hosts:
            if pattern.labels and "*" not in (name := ".".join(pattern.labels)):
                decision = grant.policy.decide(Target(Host.parse(name), pattern.port or 443))
                if decision.transport is not Transport.UPSTREAM:
                    why = f"[{decision.rule}] routes it direct" if decision.allowed else f"it is {decision.describe()}"
                    warnings.append(f"{credential.name} will not be injected on {pattern}: {why}")
    return warnings


def _placeholder(sandbox: Sandbox, key: str, value: Secret) -> bytes:
    """Made once. It outlasts a rotation of the value, and a restart of the sandbox."""
    if key not in sandbox.stored.placeholders:
        sandbox.change(placeholders={**sandbox.stored.placeholders, key: placeholder_for(value)})
    return sandbox.stored.placeholders[key].encode()
