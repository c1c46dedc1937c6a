"""One sandbox's session and mirror together: a round is a pull, the session's round, and a push."""

import contextlib
import sqlite3
from collections.abc import Collection
from typing import Any

from stockade.client.api import Api, path
from stockade.model.errors import Conflict, NotFound, SandboxFailed, StockadeError
from stockade.model.text import printable
from stockade.remote_workspace import reports
from stockade.remote_workspace.mirror import Mirror
from stockade.remote_workspace.shell import Broken, Shell
from stockade.workspace import paths
from stockade.workspace.release import release
from stockade.workspace.session import Session, Summary
from stockade.workspace.state.folder import FolderState
from stockade.workspace.state.run import Run
from stockade.workspace.versions import Changed

_SHELLS = 3  # That one round opens, if the agent or the network ends them.


class Attachment(contextlib.ExitStack):
    """The caller has claimed the run."""

    def __init__(self, api: Api, state: FolderState, run: Run) -> None:
        super().__init__()
        self._api, self._state, self._run = api, state, run
        self.session = self.enter_context(Session(state, run))
        self._shell: Shell | None = None
        self._mirror: Mirror | None = None
        self.callback(self._disconnect)
        self.is_running = True  # As far as is known.
        self.is_deleted = False
        self.problem: StockadeError | None = None

    def round(self, is_thorough: bool, also: Collection[str] = (), is_last: bool = False) -> bool:
        """Returns whether the sandbox had changed anything. If it fails, each change stays where it was made."""
        has_changed = False
        for _ in range(_SHELLS):
            try:
                has_changed = self._round(is_thorough, also, is_last)
                self.problem = None
            except StockadeError as error:
                self.problem = error
            except (OSError, Changed, sqlite3.Error) as error:
                cause = printable(str(getattr(error, "strerror", None) or error))
                self.problem = SandboxFailed(f"the copy in STOCKADE_HOME cannot be written: {cause}")
            if self.problem is not None and self._shell is not None:
                self._shell.close()
                self._shell = None
            if not isinstance(self.problem, Broken):
                break
        self._report()
        return has_changed

    def summary(self, since: int) -> Summary:
        summary = self.session.summary(since)
        if (waiting := self._waiting()) is None:
            return summary
        return summary._replace(line=f"{summary.line}; {waiting}" if summary.line else f"workspace: {waiting}")

    def end(self, step: str) -> None:
        """Stops or deletes the sandbox, unless it has changes that would end with it."""
        self.round(is_thorough=True)
        if self.is_running:
            with contextlib.suppress(Conflict, NotFound):
                self._api.call("POST", self._path("workspace", "end-processes"), gently=step == "stop")
            self.round(is_thorough=True, is_last=True)
        if self.is_running and (waiting := self._waiting()):
            name = self._run.settings.sandbox
            raise Conflict(
                f"{name} stays, with its processes ended, since {waiting}; "
                f"`stockade sandbox cp` reaches its files, and `stockade sandbox {step} --force {name}` gives them up"
            )
        self._disconnect()
        if step == "stop":
            self._api.call("POST", self._path("stop"))
        else:
            with contextlib.suppress(NotFound):
                self._api.call("DELETE", self._path())
        self.is_running, self.is_deleted, self.problem = False, step == "delete", None

    def detach(self) -> None:
        """The second round tells the server that the first has left nothing."""
        for _ in range(2 * self.is_running):
            self.round(is_thorough=True)
        self._disconnect()
        self.session.finish()
        self._report()
        if self.is_deleted:
            with self._state.locked():
                release(self._state, self._run)

    def _round(self, is_thorough: bool, also: Collection[str], is_last: bool) -> bool:
        if self._shell is None:
            self._connect()
        if (shell := self._shell) is None or (mirror := self._mirror) is None:
            self.session.round(is_thorough)
            return False
        if is_last:
            mirror.open_all(shell)
        has_changed = mirror.fetch(shell, is_thorough, also)
        self.session.watcher.deliver()
        if is_thorough or self.session.is_dirty:
            self.session.round(is_thorough)
        if not is_last:
            mirror.send(shell, is_thorough)
        if self._run.fact("filled") != mirror.started:
            self._api.call("POST", self._path("workspace", "filled"))
            self._run.note(filled=mirror.started)
        return has_changed

    def _connect(self) -> None:
        """The shell comes first: should the sandbox start afresh after that, the shell ends."""
        try:
            self._shell = Shell(self._api, self._run.id)
            about: dict[str, Any] = self._api.call("GET", self._path("workspace"))
        except (NotFound, Conflict):
            self._disconnect()
            if self._is_running_after_all():
                raise
            return
        self.is_running = True
        if self._mirror is None or self._mirror.started != about["started"]:
            inner = (each[len(top) + 1 :] for each in about["mounted"] for top in about["paths"] if _in(each, top))
            self._close_mirror()
            self._mirror = Mirror(self.session, about["started"], set(inner))

    def _is_running_after_all(self) -> bool:
        try:
            self.is_running = self._api.call("GET", self._path())["state"] == "running"
        except NotFound:  # On another server, that says nothing.
            self.is_running, self.is_deleted = False, self._run.fact("server") == self._api.remote.address
        return self.is_running

    def _disconnect(self) -> None:
        if self._shell is not None:
            self._shell.close()
        self._shell = None
        self._close_mirror()

    def _close_mirror(self) -> None:
        if self._mirror is not None:
            self._mirror.close()
        self._mirror = None

    def _waiting(self) -> str | None:
        if self.problem is not None:
            return f"its changes may not all have crossed ({self.problem})"
        if self._mirror is None or not (left := self._mirror.left):
            return None
        return f"not fetched: {paths.named(sorted(left))} ({left[min(left)]})"

    def _report(self) -> None:
        with contextlib.suppress(OSError, sqlite3.Error):  # The disk is full, and they wait in memory.
            reports.report(self._api, self._run, self.session.ledger.events)
            self.session.ledger.events = []

    def _path(self, *rest: str) -> str:
        return path("sandboxes", self._run.id, *rest)


def _in(inner: str, top: str) -> bool:
    return inner.startswith(f"{top}/")
