"""The identity and role of an API caller, and the permission checks that routes and services make."""

from dataclasses import dataclass
from enum import StrEnum

from stockade.model.errors import Forbidden

WORKLOAD_TOKEN = "workload"  # The `token_id` of every caller whose token is an issuer's, and so is not stored.


class BeyondRole(Forbidden):
    """The caller's role does not permit the request. These refusals go into the audit trail."""


class Role(StrEnum):
    """What a token permits: everything, its user's own things, or reading only."""

    ADMIN = "admin"
    USER = "user"
    AUDITOR = "auditor"


@dataclass(frozen=True, slots=True)
class Caller:
    """The authenticated user behind a request."""

    user: str
    role: Role
    is_remote: bool = False
    token_id: str | None = None
    in_console: bool = False

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    def sees(self, owner: str) -> bool:
        return self.role is not Role.USER or owner == self.user

    def require_admin(self, to: str) -> None:
        if not self.is_admin:
            raise BeyondRole(f"only an admin can {to}, and this token's role is {self.role}")

    def require_writer(self, to: str) -> None:
        if self.role is Role.AUDITOR:
            raise BeyondRole(f"an auditor only reads, and cannot {to}")

    def require_overseer(self, to: str) -> None:
        if self.role is Role.USER:
            raise BeyondRole(f"only an admin or an auditor can {to}")

    def acting_for(self, owner: str | None) -> str:
        """Whose thing a change is about."""
        if owner not in (None, self.user):
            self.require_admin("change what another user owns")
        return owner or self.user


# Timers and recovery. No user can have this name.
THE_SERVER = Caller("(server)", Role.ADMIN)
