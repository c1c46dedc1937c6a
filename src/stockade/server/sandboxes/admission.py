"""Handles the API's requests to create, fork and update a sandbox."""

import asyncio
import contextlib
import dataclasses
from typing import Any

from stockade.drivers.driver import Capabilities, Snapshot, Volumes
from stockade.model import clock
from stockade.model.errors import InvalidInput, StockadeError
from stockade.model.spec import HOST_IMAGE, SandboxSpec
from stockade.net.listening import own_ports
from stockade.policy.grant import Grant
from stockade.policy.hosts import Target, parse_authority
from stockade.server.callers import THE_SERVER, Caller
from stockade.server.credentials.provisioning import secret_key, warnings_about
from stockade.server.registry import Sandbox, new_id_and_name
from stockade.server.requests import CreateRequest, ForkRequest, LeaseRequest, PolicyOptions
from stockade.server.sandboxes import environment, inheritance, options
from stockade.server.sandboxes.images import Images
from stockade.server.sandboxes.lifecycle import Lifecycle
from stockade.server.sandboxes.spares import SparePool
from stockade.server.settings import Settings
from stockade.server.store.quota import Quota
from stockade.server.store.sandboxes import Lease, StoredSandbox


class Admission:
    """Validates a request whole (options, policy, image and quotas) before anything is changed."""

    def __init__(
        self,
        settings: Settings,
        lifecycle: Lifecycle,
        images: Images,
        driver: Capabilities,
        volumes: Volumes,
        spares: SparePool,
    ) -> None:
        self._settings, self._lifecycle, self._images = settings, lifecycle, images
        self._sandboxes, self._grants = lifecycle.sandboxes, lifecycle.grants
        self._driver, self._volumes, self._spares = driver, volumes, spares

    async def create(self, caller: Caller, request: CreateRequest, path: str = "") -> tuple[Sandbox, list[str]]:
        """The running sandbox, and warnings. `path` is the caller's PATH."""
        caller.require_writer("create a sandbox")
        self._lifecycle.halt.check()
        if request.snapshot is None:
            return await self._create(caller, request, path, None)
        async with self._lifecycle.snapshots.using(caller, request.snapshot) as snapshot:
            return await self._create(caller, inheritance.with_defaults(request, snapshot), path, snapshot)

    async def fork(self, caller: Caller, parent: Sandbox, request: ForkRequest) -> list[tuple[Sandbox, list[str]]]:
        """The running forks, each with its warnings. They belong to the parent's owner, whose credentials they use."""
        self._lifecycle.halt.check()
        identities = [new_id_and_name(each.name) for each in request.forks]
        spec = inheritance.spec_of_fork(caller, parent.stored, self._settings)
        await self._check_quotas(caller, spec, len(identities))
        async with self._lifecycle.snapshots.passing(caller, parent, [name for _, name in identities]) as snapshot:
            spec = await self._driver.check(inheritance.with_files(spec, snapshot))
            quota = await self._check_quotas(caller, spec, len(identities))
            self._lifecycle.halt.check()
            forks = [
                inheritance.fork_of(parent, *identity, spec, _lease(asked.lease))
                for identity, asked in zip(identities, request.forks, strict=True)
            ]
            for each in forks:
                each.quota = quota
            ends = await asyncio.gather(*(self._lifecycle.add(caller, each) for each in forks), return_exceptions=True)
        started = [(fork, end) for fork, end in zip(forks, ends, strict=True) if not isinstance(end, BaseException)]
        if failures := [each for each in ends if isinstance(each, BaseException)]:
            for fork, _ in started:
                with contextlib.suppress(StockadeError):  # The first cause is the one to report.
                    await self._lifecycle.delete(THE_SERVER, fork, "another fork could not be started")
            raise failures[0]
        return [(fork, inheritance.warnings_about_source(parent.stored) + warnings) for fork, warnings in started]

    async def _create(
        self, caller: Caller, request: CreateRequest, path: str, snapshot: Snapshot | None
    ) -> tuple[Sandbox, list[str]]:
        sandbox_id, name = new_id_and_name(request.name)
        spec = await asyncio.to_thread(options.spec_of, caller, request, self._settings)  # It resolves host paths.
        options.check_supported(request, self._driver.kind)
        if own := own_ports.among(spec.host_ports):
            raise InvalidInput(f"--host-port {own[0]}: that port is Stockade's own; name your service's")
        if own := own_ports.among(spec.added_ports):
            raise InvalidInput(f"the base URL's port, {own[0]}, is Stockade's own; name your model server's")
        values, hosts = options.secrets_of(request)
        options.check_allow(request.allow)
        choice, own_policy, warnings = await self._grants.choose(caller.user, request.policy, {*hosts, *spec.env})
        own_hosts = (patterns for variable, patterns in hosts.items() if variable not in spec.added_secrets)
        secret_hosts = tuple(dict.fromkeys(pattern for patterns in own_hosts for pattern in patterns))
        added = await self._grants.check_added(caller.user, request.added_rules, {*hosts, *spec.env})
        choice = dataclasses.replace(choice, allow=tuple(request.allow), secret_hosts=secret_hosts, added=added)
        spec = await self._with_image(caller, spec, request)
        if snapshot is not None:
            spec = dataclasses.replace(inheritance.with_files(spec, snapshot), snapshot=snapshot.name)
            warnings += inheritance.warnings_about_use(spec, snapshot)
        if caller.is_admin and not caller.is_remote:  # As for --mount.
            spec = dataclasses.replace(spec, callers_path=options.folders_of(path))
        spec = await self._driver.check(spec)
        quota = await self._check_quotas(caller, spec)
        self._lifecycle.halt.check()
        now, lease = clock.now(), _lease(request.lease)
        with self._spares.taking(caller.user, spec, is_named=request.name is not None) as spare:
            if spare is not None:
                sandbox_id, name = spare.id, spare.name
            stored = StoredSandbox(
                sandbox_id, name, caller.user, spec, choice, now, changed=now, lease=lease, secret_hosts=hosts
            )
            sandbox = Sandbox(stored, {secret_key(variable): value for variable, value in values.items()}, own_policy)
            sandbox.quota = quota
            self._grants.check_budget(sandbox)
            warnings += await self._lifecycle.add(caller, sandbox, spare.identity if spare else None)
        if sandbox.grant is not None:
            warnings += warnings_about(sandbox.grant) + _unsent(sandbox.grant, spec.added_secrets)
        return sandbox, warnings

    async def update(self, caller: Caller, sandbox: Sandbox, request: PolicyOptions) -> list[str]:
        """A new `policy` replaces every rule, those that options made too. `allow` adds rules."""
        changes: dict[str, Any] = {
            name: options.timer(text, "--" + name.replace("_", "-"))
            for name in ("auto_stop", "auto_delete")
            if (text := getattr(request, name)) is not None
        }
        if request.budget is not None:
            changes["budget"] = options.budget(request.budget)
        if not (changes or request.allow or request.policy is not None):
            raise InvalidInput("nothing to change; give --policy, --allow, --budget, --auto-stop or --auto-delete")
        options.check_allow(request.allow)
        async with sandbox.lock:
            before = sandbox.stored, sandbox.own_policy
            choice, own_policy, warnings = sandbox.stored.policy, sandbox.own_policy, list[str]()
            if request.policy is not None:
                dropped = [each for each in (*choice.allow, *choice.secret_hosts) if each not in request.allow]
                dropped += [source for source, _ in choice.added]
                variables = {*sandbox.stored.secret_hosts, *sandbox.stored.spec.env}
                choice, own_policy, warnings = await self._grants.choose(
                    sandbox.stored.owner, request.policy, variables
                )
                if dropped:
                    warnings.append(
                        f"the new policy also replaces the rules that options made, for {', '.join(dropped)}"
                    )
            choice = dataclasses.replace(choice, allow=tuple(dict.fromkeys((*choice.allow, *request.allow))))
            spec = dataclasses.replace(sandbox.stored.spec, **changes)
            self._grants.check_budget(Sandbox(dataclasses.replace(before[0], policy=choice, spec=spec), {}, own_policy))
            await self._lifecycle.trail.record(caller, "sandbox.update", _summary(request), sandbox.subject)
            sandbox.change(policy=choice, spec=dataclasses.replace(sandbox.stored.spec, **changes))
            sandbox.own_policy = own_policy
            try:
                await self._sandboxes.save(sandbox)
            except BaseException:
                sandbox.change(policy=before[0].policy, spec=before[0].spec)
                sandbox.own_policy = before[1]
                raise
            finally:
                await self._grants.refresh(sandbox)
        return warnings

    async def expose(self, caller: Caller, sandbox: Sandbox, port: str) -> None:
        """Does nothing if the port is exposed already."""
        async with sandbox.lock:
            sandbox.running()
            spec = sandbox.stored.spec
            ports = options.exposed_ports([*map(str, spec.ports), port], spec.host_ports)
            if ports != spec.ports:
                await self._lifecycle.trail.record(caller, "sandbox.update", f"--port {ports[-1]}", sandbox.subject)
                await self._lifecycle.ports.add(sandbox, ports[-1], self._sandboxes.save)

    async def _with_image(self, caller: Caller, spec: SandboxSpec, request: CreateRequest) -> SandboxSpec:
        image = spec.image
        if (reference := self._driver.default_image if request.image is None else request.image) != HOST_IMAGE:
            image = await self._images.ensure(caller, reference)
        elif spec.writable:
            caller.require_admin("take a writable copy of a host folder")  # It would be read as its owner.
        command = environment.main_argv(image, request.command) if request.background else ()
        return dataclasses.replace(spec, image=image, command=command)

    async def _check_quotas(self, caller: Caller, spec: SandboxSpec, new: int = 1) -> Quota | None:
        if caller.is_admin:
            return None
        volumes = frozenset(each.name for each in await self._volumes.list_volumes() if each.owner == caller.user)
        quota = Quota(self._settings.sandboxes_per_user, volumes)
        quota.check([spec] * new + [each.stored.spec for each in await self._sandboxes.everywhere(caller.user)])
        return quota


def _lease(asked: LeaseRequest | None) -> Lease | None:
    return Lease(asked.id, asked.patient) if asked else None


def _unsent(grant: Grant, added_secrets: tuple[str, ...]) -> list[str]:
    """For each host on which the user's own rule comes before the one that an option has added for its login."""
    warnings = []
    for credential in (each for each in grant.credentials if each.name in added_secrets):
        for pattern in (each for each in credential.hosts if each.port and "*" not in str(each)):
            with contextlib.suppress(InvalidInput):  # A range of addresses.
                decision = grant.policy.decide(Target(parse_authority(str(pattern))[0], pattern.port or 0))
                if decision.allowed and credential.name not in decision.credentials:
                    warnings.append(f"your login for {pattern} is not sent, since [{decision.rule}] decides there")
    return list(dict.fromkeys(warnings))


def _summary(request: PolicyOptions) -> str:
    policy = request.policy if isinstance(request.policy, str | None) else request.policy.source
    given = [("policy", policy), *(("allow", each) for each in request.allow)]
    given += [("auto-stop", request.auto_stop), ("auto-delete", request.auto_delete), ("budget", request.budget)]
    return " ".join(f"--{option} {value}" for option, value in given if value is not None)
