"""Builds each sandbox's grant from its policy, the ceiling, credentials and tunnels, and sends it to the proxy."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
from collections import deque
from collections.abc import Sequence, Set

from stockade.model.errors import InvalidInput, SandboxFailed, Unavailable
from stockade.model.record import Reason
from stockade.model.text import printable
from stockade.net.listening import own_ports
from stockade.policy import host_ports
from stockade.policy.added import joined, sending
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Grant, Identity
from stockade.policy.loader import check_credentials, load
from stockade.policy.rules import Policy
from stockade.server.credentials import login_files, provisioning
from stockade.server.credentials.vault import Vault
from stockade.server.data_plane import DataPlane
from stockade.server.policies.stored import Policies
from stockade.server.policies.tunnels import Tunnels
from stockade.server.registry import Sandbox, Sandboxes
from stockade.server.requests import PolicyText
from stockade.server.store.policies import CEILING, Meanings, hash_of
from stockade.server.store.sandboxes import PolicyChoice
from stockade.server.store.store import Store

log = logging.getLogger(__name__)

_LOGIN_FILE_SECONDS = 2.0
_SENT_AT_ONCE = 128  # A heartbeat waits behind as many grants, at either end.

CA_KEY, PROXY_PASSWORD = "ca-key", "proxy-password"


class Grants:
    """Issues a grant at a sandbox's start, refreshes it when any part changes, and revokes it at the end."""

    def __init__(
        self,
        store: Store,
        sandboxes: Sandboxes,
        policies: Policies,
        credentials: Vault,
        tunnels: Tunnels,
        data_plane: DataPlane,
    ) -> None:
        self._store, self._sandboxes, self._data_plane = store, sandboxes, data_plane
        self._unkept: deque[tuple[tuple[str, str], dict[str, object]]] = deque()
        self._writing: set[asyncio.Task[None]] = set()
        self._policies, self._credentials, self._tunnels = policies, credentials, tunnels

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
        return (
            PolicyChoice(hash=hash_of(given.text), source=source, text=given.text),
            loaded.policy,
            list(loaded.warnings),
        )

    async def check_added(
        self, owner: str, given: Sequence[PolicyText], variables: set[str]
    ) -> tuple[tuple[str, str], ...]:
        added = tuple((printable(each.source), each.text) for each in given)
        for source, text in added:
            self._check_credentials(owner, await asyncio.to_thread(_parsed, source, text), variables)
        return added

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
            held = self._credentials.usable(owner, name)
            if held is None:
                continue
            login_file = held.stored.login_file
            for each in (*provisioning.variables_of(held.stored), *([login_file.path] if login_file else [])):
                if each in taken:
                    place = policy.where_credential(name)
                    raise InvalidInput(
                        f"{place}: {name} sets {each}, and so does an option or another credential; drop one"
                    )
                taken.add(each)

    def check_budget(self, sandbox: Sandbox) -> None:
        if sandbox.stored.spec.budget and not self.effective(sandbox, sandbox.stored.policy)[1].has_model_rules:
            fix = "give the model's host a line like `model: {api: anthropic}` in the policy, or say --budget off"
            raise InvalidInput(f"--budget would count nothing, since no rule has `model`; {fix}")

    async def learn_shapes(self, sandbox: Sandbox) -> None:
        """A placeholder has the shape of its token, so a short-lived one that has no value yet is fetched first."""
        owner, vault = sandbox.stored.owner, self._credentials
        for name in sorted(self._credential_names(sandbox)):
            held, is_new = vault.usable(owner, name), provisioning.stored_key(name) not in sandbox.stored.placeholders
            if held is not None and is_new and not held.stored.aws and held.value is None:
                with contextlib.suppress(Unavailable):  # The first request that needs it will say why.
                    await vault.renew(owner, name)

    def prepare(self, sandbox: Sandbox) -> Grant:
        """Never waits, so that of two changes the later is always the one that ends up in force."""
        policy, effective = self.effective(sandbox, sandbox.stored.policy)
        added_secrets = sandbox.stored.spec.added_secrets
        names = sorted(policy.credentials.difference(added_secrets))
        usable = (self._credentials.usable(sandbox.stored.owner, name) for name in names)
        provisioned = provisioning.provision(sandbox, [each for each in usable if each], self._store.placeholder_key)
        stored, secrets = sandbox.stored, sandbox.secrets
        sandbox.variables = provisioned.variables
        added_files = {path: login_files.filled(sandbox, text) for path, text in stored.spec.added_files.items()}
        sandbox.login_files = added_files | provisioned.files
        identity = Identity(stored.ca_certificate or "", secrets[CA_KEY], secrets[PROXY_PASSWORD])
        subject = dataclasses.replace(sandbox.subject, policy=effective.digest)
        credentials = tuple(
            dataclasses.replace(each, by_rule=True) if each.name in added_secrets else each
            for each in provisioned.credentials
        )
        former = tuple(provisioning.former(sandbox, self._credentials, provisioned))
        tunnels = self._tunnels.current | host_ports.tunnels_for(own_ports.lend(stored.spec.host_ports))
        tunnels |= host_ports.added_tunnels(own_ports.lend(stored.spec.added_ports))
        spec = stored.spec
        sandbox.grant = Grant(
            stored.id,
            subject,
            identity,
            effective,
            credentials,
            tunnels,
            former,
            spec.resources.millicpu,
            spec.explain_denials,
            spec.budget,
        )
        sandbox.change(digest=effective.digest, credentials=tuple(each.name for each in provisioned.credentials))
        return sandbox.grant

    async def issue(self, sandbox: Sandbox) -> None:
        await self._keep(await self._send(sandbox))

    async def _send(self, sandbox: Sandbox) -> Meanings:
        grant, parts = self.prepare(sandbox), self._parts(sandbox.stored.policy)
        await self._data_plane.grant(grant)
        return {(grant.policy.digest, sandbox.stored.owner): parts}

    async def _keep(self, meanings: Meanings) -> None:
        def write() -> None:
            if waiting := dict(self._unkept.popleft() for _ in range(len(self._unkept))):
                self._store.policies.keep_effective(waiting)

        self._unkept.extend(meanings.items())  # Of many calls at once, the first writes for all.
        with contextlib.suppress(Unavailable):  # A full disk must not keep a stricter policy from taking effect.
            await self._store.database.change(write)

    async def revoke(self, sandbox: Sandbox) -> None:
        sandbox.grant = None
        sandbox.change(digest=None, credentials=())
        await self._data_plane.revoke(sandbox.stored.id)

    async def refresh(self, *sandboxes: Sandbox) -> None:
        """Those that have a grant. All the new ones are in force before anything waits for the database."""
        waiting, meanings, changed = iter(sandboxes), Meanings(), list[Sandbox]()

        async def send() -> None:
            for sandbox in waiting:
                if sandbox.grant is not None:
                    before = sandbox.stored
                    meanings.update(await self._send(sandbox))
                    changed.extend([sandbox] * (sandbox.stored != before))

        await asyncio.gather(*(send() for _ in sandboxes[:_SENT_AT_ONCE]))
        if meanings:
            await self._keep(meanings)
        await self._sandboxes.save_if_possible(*changed)
        writes = [asyncio.create_task(_write_login_files(x)) for x in sandboxes if x.grant and x.login_files]
        for writing in writes:
            self._writing.add(writing)
            writing.add_done_callback(self._writing.discard)
        if writes:  # One sandbox that is out of reach must not hold up the next change.
            await asyncio.wait(writes, timeout=_LOGIN_FILE_SECONDS)

    async def refresh_all(self) -> None:
        await self.refresh(*self._sandboxes)

    async def refresh_under(self, policies: Set[str]) -> None:
        await self.refresh(*(x for x in self._sandboxes if CEILING in policies or x.stored.policy.name in policies))

    async def refresh_users_of(self, credential: str) -> None:
        def uses(sandbox: Sandbox) -> bool:
            has_had = any(name == credential for _, name in sandbox.stored.had_credentials)
            return has_had or credential in self._credential_names(sandbox)

        await self.refresh(*filter(uses, self._sandboxes))

    def _credential_names(self, sandbox: Sandbox) -> set[str]:
        policies = self._own_policy(sandbox) or Policy.EMPTY, *_added(sandbox.stored.policy)
        return {name for each in policies for name in each.credentials}

    def _own_policy(self, sandbox: Sandbox) -> Policy | None:
        choice, current = sandbox.stored.policy, self._policies.current
        if choice.name is not None:
            return current[choice.name].policy if choice.name in current else None
        return sandbox.own_policy if choice.hash else Policy.EMPTY

    def effective(self, sandbox: Sandbox, choice: PolicyChoice) -> tuple[Policy, EffectivePolicy]:
        """`choice` is the sandbox's, perhaps with other exceptions."""
        own, ceiling = self._own_policy(sandbox), self._policies.current.get(CEILING)
        if own is None or (ceiling is not None and ceiling.policy is None):
            which = "ceiling policy" if own else f"policy {choice.name or choice.source}"
            detail = f"the {which} was deleted or cannot be read; set it again"
            return Policy.EMPTY, EffectivePolicy.refusing(Reason.POLICY_UNRESOLVED, detail)
        spec = sandbox.stored.spec
        added = [host_ports.policy_for(spec.host_ports), *(sending(x, spec.added_secrets) for x in _added(choice))]
        policy = joined(own.allowing(choice.allow).allowing(choice.secret_hosts, "--secret", as_fallback=True), added)
        return policy, EffectivePolicy(policy, ceiling.policy if ceiling else None, choice.excepted, choice.approved)

    def _parts(self, choice: PolicyChoice) -> dict[str, object]:
        current = self._policies.current
        hashes = {name: current[name].version.hash for name in (choice.name, CEILING) if name in current}
        text_hash = hashes.get(choice.name) if choice.name else choice.hash
        return {
            "text": text_hash,
            "allow": [*choice.allow, *choice.secret_hosts],
            "added": dict(choice.added),
            "exceptions": exceptions_of(choice),
            "ceiling": hashes.get(CEILING),
        }


def _added(choice: PolicyChoice) -> list[Policy]:
    return [_parsed(*each) for each in choice.added]


@functools.lru_cache(maxsize=256)
def _parsed(source: str, text: str) -> Policy:
    return load(text, source).policy


def exceptions_of(choice: PolicyChoice) -> list[str]:
    approved = (f"{each.call} (approved{' under the ceiling' * each.by_ceiling})" for each in choice.approved)
    return [*map(str, choice.excepted), *approved]


async def _write_login_files(sandbox: Sandbox) -> None:
    try:
        await login_files.write_new(sandbox)
    except SandboxFailed as error:
        log.warning("%s: %s", sandbox.stored.name, error)
