"""The interfaces between the server and its proxy processes: workers on one machine, gateways on a cluster."""

import socket
from collections.abc import Sequence
from typing import Protocol

from stockade.model.secret import Secret
from stockade.policy.grant import Grant
from stockade.policy.renewal import RenewalRequest


class DataPlane(Protocol):
    """What the server asks of the proxy processes. When a call returns, nothing passes any more
    under what it replaced.
    """

    restarts: int

    @property
    def pids(self) -> Sequence[int]: ...

    @property
    def count(self) -> int:
        """Of the workers, or on a cluster the gateways, that are up."""

    async def grant(self, grant: Grant) -> None: ...

    async def revoke(self, sandbox_id: str) -> None: ...

    async def expose(self, sandbox_id: str, port: int, token: Secret, listener: socket.socket | None) -> None:
        """Takes over the listener. On a cluster there is none: each port has a host name instead."""

    async def post(self, grant_id: str, form: RenewalRequest) -> tuple[int, str, bool]:
        """Under that grant. The status, the body, and whether the proxy answered in the origin's place."""

    async def halt(self, halted: bool) -> None: ...

    async def flush(self) -> str | None:
        """Have every record so far spooled. Returns why that is impossible, if it is."""

    async def settle(self, sandbox_id: str, since: int) -> tuple[str | None, bool]:
        """As `flush`, but it waits only for processes that can serve this sandbox. The second value is False if it
        is certain that the sandbox has been denied nothing since then."""

    async def active(self) -> set[str]:
        """The sandboxes that have had traffic since the last call."""


class Services(Protocol):
    """What the proxy processes ask of the server. `Platform` implements it."""

    async def connect(self, sandbox_id: str, port: int) -> socket.socket:
        """To an exposed port, inside the sandbox."""

    async def renew(self, sandbox_id: str, name: str) -> None:
        """Send the sandbox a grant in which this short-lived credential is fresh."""

    async def ask(self, sandbox_id: str, question: object) -> tuple[str, str | None]:
        """Wait for a person. The Answer, and who gave it."""

    async def admit(self, sandbox_id: str, admission: object) -> object:
        """Count a call against its rates or its budget. See `Admission`."""

    async def spend(self, sandbox_id: str, spending: object) -> None:
        """Charge what a model call has used."""
