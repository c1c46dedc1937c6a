"""A sandbox client for the OpenAI Agents SDK. Each of its sessions is one sandbox."""

import uuid
from typing import Unpack

from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.keywords import CreateOptions
from stockade.integrations import by_id
from stockade.integrations.extras import needs_extra
from stockade.integrations.openai_agents.session import StockadeSession, StockadeSessionState
from stockade.model import limits
from stockade.model.errors import InvalidInput

with needs_extra("openai-agents"):
    from agents.sandbox import Manifest, SnapshotSpec, resolve_snapshot
    from agents.sandbox.session import (
        BaseSandboxClient,
        Dependencies,
        Instrumentation,
        SandboxSession,
        SandboxSessionState,
    )
    from agents.sandbox.snapshot import SnapshotBase

__all__ = ["StockadeSandboxClient"]


class StockadeSandboxClient(BaseSandboxClient):
    """A sandbox client that creates its sandboxes with `options`. They stay in the client, so a session's saved state
    holds no secret and cannot change a policy.
    """

    backend_id: str = "stockade"
    supports_default_options: bool = True

    def __init__(
        self,
        *,
        max_snapshot: int = limits.OPENAI_SNAPSHOT_BYTES,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
        **options: Unpack[CreateOptions],
    ) -> None:
        """`max_snapshot` is in bytes. `instrumentation` and `dependencies` are as for the SDK's own clients."""
        self._options, self._max_snapshot = options, max_snapshot
        self._instrumentation, self._dependencies = instrumentation, dependencies

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        if options is not None:
            raise TypeError("Stockade takes no options for one run; give them to StockadeSandboxClient(...)")
        session_id = uuid.uuid4()
        state = StockadeSessionState(
            session_id=session_id,
            manifest=Manifest() if manifest is None else manifest,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
        )
        return await self._session_for(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """In the state's sandbox. If that is gone, in a new one, which gets the snapshot's files when it starts."""
        if not isinstance(state, StockadeSessionState):
            raise TypeError(f"this is the state of a {state.type} session; resume it with the client that made it")
        state.assert_path_grants_rebound()
        return await self._session_for(state)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        inner = session._inner
        if not isinstance(inner, StockadeSession):
            raise TypeError(f"this is a {session.state.type} session; delete it with the client that made it")
        try:
            await inner.pty_terminate_all()
        finally:
            await inner.box.delete()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, StockadeSessionState)

    async def _session_for(self, state: StockadeSessionState) -> SandboxSession:
        _check_supported(state.manifest)
        self._validate_manifest_for_create(state.manifest)
        env = await state.manifest.environment.resolve()
        found = await by_id.find(state.sandbox_id, self._options)
        box = found or await AsyncSandbox.create(**self._options)
        state.sandbox_id = box.id
        try:
            session = StockadeSession(box, state, await box.info(), env, self._max_snapshot, is_new=found is None)
            return self._wrap_session(session, instrumentation=self._instrumentation)
        except BaseException:
            if found is None:
                await box.delete()
            raise


def _check_supported(manifest: Manifest) -> None:
    if manifest.users or manifest.groups:
        raise InvalidInput(
            "a Stockade sandbox has one user and no root; drop run_as, and the manifest's users and groups"
        )
    if manifest.mount_targets():
        raise InvalidInput("nothing can be mounted from inside a Stockade sandbox; give the client volumes= or mounts=")
    if any(each.host_path is not None for each in manifest.extra_path_grants):
        raise InvalidInput(
            "a path grant cannot bring in a host folder; drop its host_path, and give the client mounts="
        )
