"""Single sign-on, as far as it is configured. Its libraries are imported only then."""

import time
from typing import TYPE_CHECKING

from stockade.model import limits
from stockade.model.errors import InvalidInput, NotFound, Unavailable
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.server.access.tokens import Tokens
from stockade.server.audit.trail import Trail
from stockade.server.callers import WORKLOAD_TOKEN, BeyondRole, Caller
from stockade.server.sign_on_settings import SignOnSettings
from stockade.server.store.tokens import Token

if TYPE_CHECKING:
    from stockade.server.access.people import People
    from stockade.server.access.workloads import Workloads


class SignOn:
    """Holds `People` and `Workloads`, and bounds how often strangers get to take a step of a login."""

    def __init__(
        self, settings: SignOnSettings, tokens: Tokens, trail: Trail, roots: str, proxy: CorporateProxy | None
    ) -> None:
        self._tokens, self._sessions = tokens, {each.name: each.session for each in settings.workloads}
        self._people: People | None = None
        self.workloads: Workloads | None = None
        if settings.people:
            from stockade.server.access import people

            self._people = people.People(settings.people, tokens, trail, roots, proxy)
        if settings.workloads:
            from stockade.server.access import workloads

            self.workloads = workloads.Workloads(settings.workloads, trail, roots, proxy)
        self._credit, self._credited_at = float(limits.LOGIN_STEPS_BURST), time.monotonic()

    @property
    def is_for_people(self) -> bool:
        return self._people is not None

    @property
    def people(self) -> "People":
        if self._people is None:
            raise NotFound("this server has no single sign-on; ask an admin for a token, and set STOCKADE_TOKEN")
        return self._people

    async def exchange(self, caller: Caller) -> tuple[Token, str]:
        """An API token, for a job that outlasts its own. That one cannot be exchanged in its turn."""
        if caller.token_id != WORKLOAD_TOKEN:
            raise InvalidInput("this is no workload's own token; give one in STOCKADE_TOKEN or STOCKADE_TOKEN_FILE")
        if not (seconds := self._sessions[issuer := caller.user.partition(":")[0]]):
            raise BeyondRole(f"the tokens of `{issuer}` are not exchanged for logins; an admin can give it a `session`")
        return await self._tokens.create_for_login(caller, seconds, limits.LOGINS_PER_WORKLOAD, "by a workload's token")

    def count_step(self) -> None:
        now = time.monotonic()
        earned = (now - self._credited_at) * limits.LOGIN_STEPS_PER_SECOND
        self._credit, self._credited_at = min(self._credit + earned, limits.LOGIN_STEPS_BURST), now
        if self._credit < 1:
            raise Unavailable("too many logins are under way; try again")
        self._credit -= 1
