"""The service behind `stockade image build` and `--setup`.

A build is a sandbox like any other, with a policy, limits and records. Only its spec's `is_build` differs.
"""

import asyncio
import codecs
import contextlib
import hashlib
import json
import secrets
import ssl
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar

from stockade.drivers.image_builder import FinishedBuild, ImageBuilder
from stockade.model import limits
from stockade.model.errors import Conflict, InvalidInput, SandboxFailed
from stockade.model.image_names import name_for_build, name_for_setup
from stockade.model.options import BUILD_OPTIONS, NO_BUILDS
from stockade.model.spec import HOST_IMAGE, Image, State
from stockade.model.text import printable
from stockade.server.callers import Caller
from stockade.server.registry import Sandbox
from stockade.server.requests import BuildRequest, BuildSandboxRequest, CreateRequest, ExecRequest, LeaseRequest
from stockade.server.sandboxes.admission import Admission
from stockade.server.sandboxes.commands import Commands, Outcome
from stockade.server.sandboxes.images import Images
from stockade.server.sandboxes.lifecycle import Lifecycle
from stockade.server.sandboxes.timers import Timers

T = TypeVar("T")
Report = Callable[[dict[str, Any]], Awaitable[None]]  # Gets each message for the client: progress, output, a warning.

# All that a build takes from a request. So it has no workspace, mount, volume or exposed port.
_PASSED_ON = {*BUILD_OPTIONS, "added_rules", "added_secrets", "added_files"} & set(CreateRequest.model_fields)
_SHAPING = _PASSED_ON - {"cpu", "memory", "pids", "disk", "explain_denials"}


class _CarryThrough(Protocol):
    """`Platform.whole`."""

    async def __call__(self, change: Coroutine[None, None, T]) -> T: ...


class Builds:
    """Runs a command as root of a user namespace, and has the driver keep the result as one of the caller's images."""

    def __init__(
        self,
        builder: ImageBuilder | None,
        images: Images,
        admission: Admission,
        lifecycle: Lifecycle,
        commands: Commands,
        timers: Timers,
        whole: _CarryThrough,
    ) -> None:
        self._builder, self._images, self._admission, self._lifecycle = builder, images, admission, lifecycle
        self._commands, self._timers, self._whole = commands, timers, whole
        self._locks: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock] = weakref.WeakValueDictionary()

    async def build(self, caller: Caller, request: BuildRequest, report: Report) -> Image:
        builder, reference = self._builder_for(caller), name_for_build(request.tag)
        for name, field in CreateRequest.model_fields.items():
            if name not in (*_PASSED_ON, "image", "command") and getattr(request, name) != field.default:
                raise InvalidInput(f"a build does not take `{name}`; leave it out")
        if not request.command:
            raise InvalidInput("there is no command to run; put one after --")
        async with self._turn(caller, reference, report):
            is_taken = any(
                (each.owner, each.reference) == (caller.user, reference) for each in self._images.visible(caller)
            )
            if is_taken and builder.built_from(caller.user, reference) is None:
                raise Conflict(f"{reference} is an image that you have pulled; choose another name, or delete it")
            return await self._build(caller, request, request.command, reference, report)

    async def set_up(self, caller: Caller, request: CreateRequest, report: Report) -> Image:
        """The image for `--setup`, which is built unless the caller has it already."""
        if request.snapshot is not None and request.image is None:
            raise InvalidInput("a snapshot has its image, with what was set up in it; drop --setup, or add --image")
        builder, base = self._builder_for(caller), await self._base(caller, request)
        if not (script := request.setup or "").strip():
            raise InvalidInput("--setup is empty; give it a command, such as 'apt-get install -y jq'")
        # All that shapes the build, so that one project's options never decide what another's sandboxes run.
        shape = request.model_dump(mode="json", include=_SHAPING)
        shape["secrets"], shape["added_secrets"] = sorted(request.secrets), sorted(request.added_secrets)
        key = hashlib.sha256(json.dumps([base.reference, script, shape], sort_keys=True).encode()).hexdigest()
        reference = name_for_setup(key)
        async with self._turn(caller, reference, report):
            is_current = builder.built_from(caller.user, reference) == await builder.version_of(base)
            if is_current and (found := await self._images.find(caller, reference)):
                return found
            await report({"progress": "running it once; later sandboxes start from its result"})
            return await self._build(caller, request, ["/bin/sh", "-c", script], reference, report)

    async def with_setup_done(self, caller: Caller, request: CreateRequest) -> CreateRequest:
        """A request that names the resulting image in the place of `setup`."""
        if request.setup is None:
            return request
        image = await self.set_up(caller, request, lambda _: asyncio.sleep(0))
        return request.model_copy(update={"image": image.reference, "setup": None})

    def _builder_for(self, caller: Caller) -> ImageBuilder:
        caller.require_writer("build an image")
        if self._builder is None:
            raise InvalidInput(NO_BUILDS)
        return self._builder

    async def _base(self, caller: Caller, request: CreateRequest) -> Image:
        reference = HOST_IMAGE if request.image is None else request.image
        base = Image() if reference == HOST_IMAGE else await self._images.ensure(caller, reference)
        if base.is_host:  # It shows the machine's accounts and package sources.
            caller.require_admin("build on the host image (name another with --image or --from)")
        return base

    @contextlib.asynccontextmanager
    async def _turn(self, caller: Caller, reference: str, report: Report) -> AsyncIterator[None]:
        lock = self._locks.setdefault((caller.user, reference), asyncio.Lock())
        if lock.locked():
            await report({"progress": "waiting for another build of the same image"})
        async with lock:
            yield

    async def _build(
        self, caller: Caller, request: CreateRequest, argv: list[str], reference: str, report: Report
    ) -> Image:
        builder, base = self._builder_for(caller), await self._base(caller, request)
        version, lease = await builder.version_of(base), secrets.token_hex(12)
        own = BuildSandboxRequest.model_construct(
            **{name: getattr(request, name) for name in _PASSED_ON},
            name=f"build-{lease[:8]}",
            image=base.reference,
            background=False,
            lease=LeaseRequest(id=lease, patient=False),  # So the next server deletes what this one leaves.
        )
        with self._images.adding(caller, reference):
            async with self._timers.lease(caller, lease):
                sandbox, warnings = await self._whole(self._admission.create(caller, own))
                try:
                    instance = sandbox.running()
                    async with _time_limit():
                        await self._run(caller, sandbox, argv, warnings, report)
                        await report({"progress": "keeping the result"})
                    image = await self._whole(self._keep(caller, sandbox, instance, reference, version))
                finally:
                    await self._whole(self._lifecycle.delete(caller, sandbox, "its build has ended"))
        await self._whole(self._images.collect())  # The name may have stood for an earlier build.
        return image

    async def _run(
        self, caller: Caller, sandbox: Sandbox, argv: list[str], warnings: list[str], report: Report
    ) -> None:
        request = ExecRequest(command=argv, timeout=None)
        decode, last_words = codecs.getincrementaldecoder("utf-8")("replace").decode, ""
        async with self._commands.exec(caller, sandbox, request) as execution:
            for warning in (*warnings, *execution.warnings):
                await report({"warning": warning})
            execution.process.end_input()
            async for _, piece in execution.process.output():
                last_words = (last_words + (text := decode(piece)))[-limits.RECORD_TEXT :]
                await report({"output": text})
            outcome = await execution.outcome()
        if outcome.exit_code != 0:
            raise SandboxFailed(_failure(outcome, last_words))
        for line in _remarks(outcome):
            await report({"warning": line})

    async def _keep(self, caller: Caller, sandbox: Sandbox, instance: object, reference: str, version: str) -> Image:
        async with sandbox.lock:  # Nothing starts it again while its files are read.
            if sandbox.running() is not instance:
                raise Conflict("the build's sandbox was restarted; build again")
            stored, subject, forbidden = sandbox.stored, sandbox.subject, _forbidden(sandbox)
            await self._lifecycle.trail.record(caller, "image.build", reference, subject)
            await self._lifecycle.end(sandbox, State.STOPPED, "its build has ended")
            spec = stored.spec
            build = FinishedBuild(
                stored.id, stored.owner, reference, spec.image, version, spec.resources.disk, forbidden
            )
            return await self._builder_for(caller).keep(build)


@contextlib.asynccontextmanager
async def _time_limit() -> AsyncIterator[None]:
    """It also ends a build whose client has stopped reading, for which others may be waiting."""
    try:
        async with asyncio.timeout(limits.BUILD_SECONDS):
            yield
    except TimeoutError:
        raise SandboxFailed(
            f"the build ran for over {limits.BUILD_SECONDS:g} seconds, so nothing is kept; split it into several"
        ) from None


def _forbidden(sandbox: Sandbox) -> dict[bytes, str]:
    """Real secrets never enter. These would be dead in another sandbox, and so fail there in ways hard to trace."""
    assert sandbox.grant is not None and sandbox.stored.ca_certificate is not None
    found = {
        placeholder: f"the placeholder of {each.name}"
        for each in sandbox.grant.credentials
        for placeholder in filter(None, (each.placeholder, each.aws_key_id))
    }
    certificate = sandbox.stored.ca_certificate
    # The end of its signature, in both encodings.
    ends = (ssl.PEM_cert_to_DER_cert(certificate)[-32:], certificate.strip().splitlines()[-3].encode())
    return found | dict.fromkeys(ends, "its CA's certificate")


def _remarks(outcome: Outcome) -> list[str]:
    return [*(f"denied {each.call} ({each.reason}): {each.fix}" for each in outcome.denials), *outcome.notices]


def _failure(outcome: Outcome, last_words: str) -> str:
    said = [f"its last line: {printable(line)}" for line in last_words.strip().splitlines()[-1:]]
    return "\n".join(
        [f"the build's command exited with {outcome.exit_code}, so nothing is kept", *said, *_remarks(outcome)]
    )
