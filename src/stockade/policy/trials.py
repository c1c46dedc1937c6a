"""Judges a call against a policy without making it: for `policy explain`, `policy replay` and a file's `tests:`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import quote

from stockade.model.bodies import NOT_READ_YET, Api, BodyFacts, Language, ModelCall, Operation, Operations, Selection
from stockade.model.errors import InvalidInput
from stockade.model.push import Push, is_ref
from stockade.model.record import Reason
from stockade.model.text import quoted
from stockade.policy import guard
from stockade.policy.calls import Call
from stockade.policy.decision import Decision
from stockade.policy.effective import EffectivePolicy
from stockade.policy.git import FETCH_PATH, PUSH_PATH
from stockade.policy.hosts import Host, Target, split_port
from stockade.policy.models import base_path
from stockade.policy.operations import parse_operation
from stockade.policy.rules import METHODS, Policy

_URL = re.compile(r"(?:(?P<scheme>[A-Za-z0-9+]+)://)?(?:[^/?#]*@)?(?P<place>[^/?#]*)(?P<path>/[^?#]*)?(?:[?#].*)?")
_PORTS = {"https": 443, "wss": 443, "http": 80, "ws": 80, "tcp": None}
_SYNTAX_HINT = (
    "write `[METHOD] URL`, `HOST:PORT`, `tcp://HOST:PORT`, `git fetch URL`, `git push URL BRANCH`, "
    "`graphql URL mutation FIELD`, `mcp URL TOOL` or `model URL MODEL [TOOL...]`"
)
_NOT_ANY_BYTES = "only TLS and HTTP pass here: the rule has no `protocol: tcp`"


class Outcome(StrEnum):
    """What a policy does with a call, in the words of `tests:`."""

    ALLOW = "allow"
    DENY = "deny"
    ASK = "ask"

    @classmethod
    def of(cls, decision: Decision) -> "Outcome":
        return cls.DENY if not decision.allowed else cls.ASK if decision.questions else cls.ALLOW

    @property
    def participle(self) -> str:
        return {"allow": "allowed", "deny": "denied", "ask": "held for an answer"}[self]


@dataclass(frozen=True, slots=True)
class Trial:
    """A hypothetical call, parsed from text such as `GET https://example.com/a`."""

    call: Call
    body: BodyFacts | None = None  # None is unknown, which rules for bodies deny.
    any_bytes: bool = False

    @classmethod
    def parse(cls, text: str) -> "Trial":
        match text.split():
            case ["git", "fetch" | "clone" | "pull", url]:
                return cls(_git_call(url, FETCH_PATH))
            case ["git", "push", url, *words] if words:
                push = Push.of(words)
                if faulty := [ref for ref in (*push.updated, *push.deleted) if not is_ref(ref)]:
                    raise InvalidInput(f"{quoted(faulty[0])} is not a ref; write a branch, :BRANCH or refs/tags/TAG")
                return cls(_git_call(url, PUSH_PATH), push)
            case ["graphql", url, *words] if words:
                items, selections = zip(*map(_root_field, " ".join(words).split(",")), strict=True)
                return cls(_call(url, "POST"), Operations(Language.GRAPHQL, items, selections))
            case ["mcp", url, *words] if words:
                listed = (parse_operation(Language.MCP, each) for each in " ".join(words).split(","))
                return cls(_call(url, "POST"), Operations(Language.MCP, tuple(listed)))
            case ["model", url, model, *tools]:
                call = _call(url, "POST")
                if (api := next((each for each in Api if base_path(each, "POST", call.path or "")), None)) is None:
                    raise InvalidInput("this is no model API's endpoint; write one like https://HOST/v1/messages")
                return cls(call, ModelCall(api, (model,), tuple(tools)))
            case [method, url] if method.upper() in METHODS:
                return cls(_call(url, method.upper()), NOT_READ_YET)
            case [url] if url.upper() not in METHODS:
                return cls(_call(url, None), NOT_READ_YET, any_bytes=url.lower().startswith("tcp://"))
        raise InvalidInput(f"this is not a call; {_SYNTAX_HINT}")

    def decide(self, policy: EffectivePolicy) -> Decision:
        """As the proxy would, short of what only a lookup can show."""
        call, host = self.call, Host.parse(self.call.host)
        if call.port is None:
            decision = policy.decide_lookup(host)
        elif call.method is None or call.path is None:
            decision = policy.decide(Target(host, call.port))
        else:
            decision = policy.decide_request(Target(host, call.port), call.method, call.path, self.body)
        if decision.allowed and self.any_bytes and not decision.any_bytes:
            return Decision(False, Reason.UNKNOWN_PROTOCOL, decision.rule, detail=_NOT_ANY_BYTES)
        if decision.allowed and host.address is not None and (kind := guard.refusal(host.address, ())):
            return Decision.refusal(Reason.ADDRESS_GUARD, f"{host} is {kind}")
        return decision

    def __str__(self) -> str:
        if isinstance(self.body, Operations | ModelCall):
            return f"{self.call} [{self.body}]"
        if isinstance(self.body, Push) and self.body != Push():
            repo = self.call.place + (self.call.path or "").removesuffix(PUSH_PATH)
            return str(self.body).replace("git push", f"git push {repo}", 1)
        return f"tcp://{self.call}" if self.any_bytes else str(self.call)


@dataclass(frozen=True, slots=True)
class Expectation:
    """One of a policy's `tests:`."""

    where: str
    trial: Trial
    outcome: Outcome


def failures(tests: Iterable[Expectation], policy: Policy) -> Iterator[str]:
    """Of the policy by itself, so that a file passes or fails on every install alike."""
    effective = EffectivePolicy(policy)
    for test in tests:
        if Outcome.of(decision := test.trial.decide(effective)) is not test.outcome:
            yield f"{test.where}: {test.trial} should be {test.outcome.participle}, but is {decision.describe()}"


def _root_field(text: str) -> tuple[Operation, Selection]:
    """Reads `query repository owner=acme .owner.login`: its arguments have `=`, and the fields beneath it a dot."""
    words = text.split()
    arguments = tuple((name, value) for name, sign, value in (each.partition("=") for each in words) if sign)
    fields = tuple(each[1:] for each in words if each.startswith("."))
    rest = " ".join(each for each in words if "=" not in each and not each.startswith("."))
    return parse_operation(Language.GRAPHQL, rest), Selection(arguments, fields)


def _call(url: str, method: str | None) -> Call:
    """No message quotes the whole URL, which may hold a password."""
    found = _URL.fullmatch(url)
    scheme = (found["scheme"] or "https").lower() if found else ""
    if found is None or scheme not in _PORTS:
        raise InvalidInput(f"{quoted(scheme)} is not a scheme that rules know; {_SYNTAX_HINT}")
    host, port = split_port(found["place"])
    port = port or _PORTS[scheme]
    if scheme == "tcp" and (port is None or method or found["path"]):
        raise InvalidInput("write tcp://HOST:PORT, with no method and no path")
    if scheme == "tcp" or not (method or found["scheme"] or found["path"]):
        return Call(Host.parse(host).text, port)
    path = quote(found["path"] or "/", safe="".join(map(chr, range(0x21, 0x7F))), errors="surrogateescape")
    return Call(Host.parse(host).text, port, method or "GET", path)


def _git_call(url: str, service: str) -> Call:
    if not url.lower().startswith(("https://", "http://")):
        raise InvalidInput("git rules judge git over HTTP; write the repository's URL, like https://example.com/a/b")
    call = _call(url, "POST")
    return Call(call.host, call.port, "POST", (call.path or "").rstrip("/") + service)
