"""The `stockade allow` command that would lift a denial, for the agent's 403 and the user's notification."""

import re
import shlex

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.facts import Cause, RuleDenial
from stockade.model.record import Reason
from stockade.policy import guard
from stockade.policy.calls import Call
from stockade.policy.hosts import Host, join_port

# The agent chooses these, and a person pastes them. So nothing here is a wildcard, or can end a shell's quotes.
_PLAIN_HOST = re.compile(r"[a-z0-9_:][a-z0-9_.:-]*")
_PLAIN_REQUEST = re.compile(r"[A-Z][A-Z_-]* /[A-Za-z0-9/._~%@:+=,-]*")


def allow_command(call: Call, reason: str, denial: RuleDenial | None, sandbox: str | None) -> str | None:
    """None unless all that the call lacks is a rule in the sandbox's own policy."""
    denial = denial or RuleDenial()
    if denial.by_ceiling or denial.quiet or not _could_be_reached(call.host):
        return None
    is_usual = call.port is None or (call.port in (80, 443) and ":" not in call.host)
    place = call.host if is_usual or call.port is None else join_port(call.host, call.port)
    if reason == Reason.NO_RULE:
        wanted = place
    elif denial.cause is Cause.NO_HTTP_RULE and _PLAIN_REQUEST.fullmatch(f"{call.method} {call.path}"):
        wanted = f"{call.method} {'http' if call.port == 80 else 'https'}://{place}{call.path}"
    else:
        return None
    if len(wanted) > limits.SUGGESTED_CHARACTERS:
        return None
    return shlex.join(["stockade", "allow", wanted, *(["--sandbox", sandbox] if sandbox else [])])


def _could_be_reached(name: str) -> bool:
    try:
        host = Host.parse(name)
    except InvalidInput:
        return False
    if host.is_localhost or name.endswith((".in-addr.arpa", ".ip6.arpa")) or not _PLAIN_HOST.fullmatch(name):
        return False
    return host.address is None or guard.refusal(host.address, ()) is None
