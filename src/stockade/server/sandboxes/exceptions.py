"""Policy exceptions: single calls that a person allows one sandbox beyond its rules, and lasting approvals.
Each can be taken back, and a new `--policy` drops them all.
"""

import dataclasses
import hashlib

from stockade.model import limits
from stockade.model.bodies import NOT_READ_YET, Language
from stockade.model.errors import Conflict, Forbidden, InvalidInput, NotFound
from stockade.model.text import quoted
from stockade.policy.calls import Call, Question
from stockade.policy.decision import Decision
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Host, Target
from stockade.policy.trials import Trial
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller
from stockade.server.proxies.grants import Grants
from stockade.server.registry import Sandbox, Sandboxes
from stockade.server.store.sandboxes import PolicyChoice


class Exceptions:
    """Adds and takes back a sandbox's exceptions and lasting approvals, and puts each change in force."""

    def __init__(self, sandboxes: Sandboxes, grants: Grants, trail: Trail) -> None:
        self._sandboxes, self._grants, self._trail = sandboxes, grants, trail

    async def allow(self, caller: Caller, sandbox: Sandbox, call: Call) -> None:
        if len(call.path or "") == limits.RECORD_TEXT:  # An exception for it would match no call that was made.
            raise InvalidInput(
                f"this path has {limits.RECORD_TEXT} characters, which is where a record cuts one; "
                "append the record's `facts.path_rest`, or allow the call with an HTTP rule"
            )
        async with sandbox.lock:
            before = sandbox.stored.policy
            after = dataclasses.replace(before, excepted=tuple(dict.fromkeys((*before.excepted, call))))
            policy, excepting = (self._grants.effective(sandbox, each)[1] for each in (before, after))
            now, then = (Trial(call, NOT_READ_YET).decide(each) for each in (policy, excepting))
            if call.port is None and now.allowed and after != before:
                raise Conflict(f"{call} can be looked up already; give the port of the call that is to pass")
            if then.by_ceiling or (then.questions and call.port is not None):
                fix = "only an admin can change that, with `stockade policy ceiling`"
                raise Forbidden(f"under the ceiling policy, {call} is {then.describe()}; {fix}")
            if not then.allowed:
                raise Conflict(f"no exception can allow {call}, only a change of the policy or call: {then.describe()}")
            if now.allowed and not now.questions and (beyond := _beyond_exceptions(call, policy, now)):
                raise Conflict(f"the policy allows {call} already, and no exception {beyond}")
            if after == before:
                return
            if now.allowed and not now.questions and now.has_http_rules == then.has_http_rules:
                raise Conflict(f"the policy allows {call} already; if it is still denied, its record names the cause")
            check_room(before.excepted)
            await self._trail.record(caller, "sandbox.allow", str(call), sandbox.subject)
            await self._keep(sandbox, after)
            await self._grants.refresh(sandbox)

    async def approve(self, sandbox: Sandbox, question: Question) -> None:
        async with sandbox.lock:
            before = sandbox.stored.policy
            approved = tuple(dict.fromkeys((*before.approved, question)))
            await self._keep(sandbox, dataclasses.replace(before, approved=approved))
            await self._grants.refresh(sandbox)

    async def revoke(self, caller: Caller, sandbox: Sandbox, exception_id: str) -> None:
        """It only makes the policy stricter, so the owner may also take back what an admin approved."""
        async with sandbox.lock:
            if (given := by_id(sandbox).get(exception_id)) is None:
                fix = "`stockade exception list` shows them"
                raise NotFound(f"{sandbox.stored.name} has no exception {quoted(exception_id)}; {fix}")
            before = sandbox.stored.policy
            excepted = tuple(each for each in before.excepted if each != given)
            approved = tuple(each for each in before.approved if each != given)
            await self._keep(sandbox, dataclasses.replace(before, excepted=excepted, approved=approved))
            if isinstance(given, Question):
                self._trail.note(caller, "approval.revoke", f"[{given.rule}]: {given.call}", sandbox.subject)
            else:
                self._trail.note(caller, "sandbox.revoke", str(given), sandbox.subject)
            await self._grants.refresh(sandbox)

    async def _keep(self, sandbox: Sandbox, choice: PolicyChoice) -> None:
        before = sandbox.stored.policy
        sandbox.change(policy=choice)
        try:
            await self._sandboxes.save(sandbox)
        except BaseException:
            sandbox.change(policy=before)
            await self._grants.refresh(sandbox)  # Another change may have put it in force meanwhile.
            raise


def _beyond_exceptions(call: Call, policy: EffectivePolicy, decision: Decision) -> str | None:
    """What can still deny an allowed request, and how that is changed."""
    if call.port is None or call.method is None or call.path is None:
        return None
    reading, update = policy.reading(Target(Host.parse(call.host), call.port), call.method, call.path), "sandbox update"
    found = []
    if isinstance(reading, Language):
        found.append(f"lifts its `{reading}` rules (add an entry there, then `stockade {update} --policy`)")
    elif reading is not None:
        found.append(f"lifts its `model` rule (list the model or tool there, then `stockade {update} --policy`)")
        found.append(f"raises a budget (`stockade {update} --budget`, or the rule's `budget`)")
    found += [f"lifts the rate of {each} (wait, or raise it at {each.where})" for each in decision.rates[:1]]
    return " or ".join(found) or None


def by_id(sandbox: Sandbox) -> dict[str, Call | Question]:
    """Its exceptions, then its lasting approvals. An id is derived, so those that earlier releases stored have one."""

    def id_of(given: Call | Question) -> str:
        meaning = f"{given.call} {given.by_ceiling}" if isinstance(given, Question) else str(given)
        return hashlib.sha256(f"{sandbox.stored.id} {meaning}".encode()).hexdigest()[:16]

    choice = sandbox.stored.policy
    return {id_of(each): each for each in choice.excepted} | {id_of(each): each for each in choice.approved}


def check_room(kept: tuple[object, ...]) -> None:
    if len(kept) >= limits.EXCEPTIONS:
        fix = "take some back with `stockade exception revoke`, or turn them into rules with `stockade policy learn`"
        raise Conflict(f"the sandbox has {limits.EXCEPTIONS} exceptions of this kind; {fix}")
