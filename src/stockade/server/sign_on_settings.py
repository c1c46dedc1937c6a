"""Reads the file that STOCKADE_SIGN_ON names: the provider of people, and the issuers of workloads' tokens."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.quantities import parse_duration
from stockade.model.text import REALM, check_name, did_you_mean, quoted
from stockade.server.callers import Role
from stockade.text.decoding import Mistake, decode
from stockade.text.document import Fields, Items, Node, Text, read

PEOPLE_REALM = "sso"
OWN_CLUSTER = "cluster"  # As `keys`: those of the Kubernetes API server that this pod belongs to.

_PEOPLE = "issuer client-id client-secret-file scopes name-claim groups-claim roles session".split()
_WORKLOAD = "name issuer audience keys grace session rules".split()


@dataclass(frozen=True, slots=True)
class PeopleSettings:
    """The OpenID Connect provider at which people log in."""

    issuer: str
    client_id: str
    secret_file: str | None
    scopes: tuple[str, ...]  # Empty for the usual ones.
    name_claim: str
    groups_claim: str
    groups: dict[Role, frozenset[str]]  # The role that takes precedence comes first.
    seconds: float

    def secret(self) -> str | None:
        """Read for each use, so that it can be replaced while the server runs."""
        if self.secret_file is None:
            return None
        try:
            if secret := decode(Path(self.secret_file).read_bytes()).strip():
                return secret
            cause = "it is empty"
        except OSError as error:
            cause = str(error.strerror)
        except Mistake:
            cause = "it is not UTF-8"
        raise InvalidInput(f"cannot use `client-secret-file`: {cause}; name a file that holds the secret alone")


@dataclass(frozen=True, slots=True)
class WorkloadRule:
    """Gives a user and a role to the tokens whose claims fit all its patterns."""

    patterns: dict[str, str]  # By claim.
    user: str
    role: Role


@dataclass(frozen=True, slots=True)
class WorkloadSettings:
    """An issuer whose tokens the API takes in place of its own."""

    name: str
    issuer: str
    audience: str
    keys: str | None  # A URL, or OWN_CLUSTER. None for those that the issuer's discovery document names.
    grace: float
    session: float  # How long a login in exchange for a token lasts. Zero if there is none.
    rules: tuple[WorkloadRule, ...]


@dataclass(frozen=True, slots=True)
class SignOnSettings:
    """The whole file."""

    people: PeopleSettings | None = None
    workloads: tuple[WorkloadSettings, ...] = ()


def load(file: str, what: str) -> SignOnSettings:
    try:
        root = read(Path(file).read_bytes(), "write `people:` or `workloads:`, as docs/guides/sign-on.md shows")
        top = _Section(root, "the file", ("people", "workloads"))
        people = _people(top.nodes["people"], os.path.dirname(file)) if "people" in top.nodes else None
        workloads: list[WorkloadSettings] = []
        for node in top.items("workloads"):
            new = _workload(node)
            if any(new.name == each.name or new.issuer == each.issuer for each in workloads):
                raise Mistake(node.line, "an entry above has this name or this issuer; merge their rules, or rename it")
            if people and (new.issuer, new.audience) == (people.issuer, people.client_id):
                raise Mistake(node.line, "people's ID tokens have this audience too; give workloads one of their own")
            workloads.append(new)
    except OSError as error:
        raise InvalidInput(f"{what}: cannot read {file}: {error.strerror}; name a YAML file") from None
    except Mistake as mistake:
        raise InvalidInput(f"{file}:{mistake.line}: {mistake}") from None
    return SignOnSettings(people, tuple(workloads))


def is_https(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_plain = re.fullmatch("[!-~]+", url) and "@" not in parts.netloc and not parts.fragment
        return bool(is_plain and parts.scheme == "https" and parts.hostname and parts.port != 0)
    except ValueError:
        return False


class _Section:
    """A mapping with known keys. They may be spelt as the chart's values are: `clientId` for `client-id`."""

    def __init__(self, node: Node, what: str, keys: Collection[str]) -> None:
        if not isinstance(node, Fields):
            raise Mistake(node.line, f"{what} takes the keys {', '.join(keys)}; write each on a line, with a colon")
        self.line, self._what = node.line, what
        self.nodes: dict[str, Node] = {}
        spellings = {each.replace("-", ""): each for each in keys}
        for key, value in node.pairs:
            written = _text(key, "a key")
            if (name := spellings.get(re.sub("[-_]", "", written.lower()))) is None:
                fix = did_you_mean(written, keys, f"the keys here are {', '.join(keys)}")
                raise Mistake(key.line, f"unknown key {quoted(written)}; {fix}")
            if name in self.nodes:
                raise Mistake(key.line, f"`{name}` is repeated; merge the two")
            self.nodes[name] = value

    def need(self, key: str) -> Node:
        if key not in self.nodes:
            raise Mistake(self.line, f"{self._what} needs `{key}`; add it")
        return self.nodes[key]

    def text(self, key: str, default: str | None = None) -> str:
        return default if default is not None and key not in self.nodes else _text(self.need(key), f"`{key}`")

    def items(self, key: str) -> tuple[Node, ...]:
        node = self.nodes.get(key)
        return () if node is None else node.items if isinstance(node, Items) else (node,)

    def texts(self, key: str) -> list[str]:
        return [_text(each, f"`{key}`") for each in self.items(key)]

    def url(self, key: str) -> str:
        if not is_https(url := self.text(key)):
            raise Mistake(self.need(key).line, f"`{key}` needs TLS; write a URL like https://login.example.com")
        if key == "issuer" and "/.well-known/" in url:
            raise Mistake(self.need(key).line, "this is the discovery document; leave out all from /.well-known/ on")
        return url

    def seconds(self, key: str, default: float) -> float:
        if key not in self.nodes:
            return default
        try:
            return parse_duration(self.text(key), f"`{key}`", needs_unit=True)
        except InvalidInput as error:
            raise Mistake(self.nodes[key].line, str(error)) from None


def _text(node: Node, what: str) -> str:
    if not isinstance(node, Text) or not node.value or not node.value.isprintable():
        raise Mistake(node.line, f"{what} is empty, nested or of several lines; write one plain value")
    return node.value


def _people(node: Node, folder: str) -> PeopleSettings:
    section = _Section(node, "`people`", _PEOPLE)
    roles = _Section(section.need("roles"), "`roles`", list(map(str, Role)))
    groups = {role: frozenset(roles.texts(role)) for role in (Role.ADMIN, Role.USER, Role.AUDITOR)}
    if not any(groups.values()):
        raise Mistake(roles.line, "no group has a role, so nobody could log in; write one like `user: [engineers]`")
    if not (seconds := section.seconds("session", limits.LOGIN_SECONDS)):
        raise Mistake(section.need("session").line, "`session` cannot be zero; write a duration such as 12h")
    secret_file = section.text("client-secret-file", "")
    people = PeopleSettings(
        section.url("issuer"),
        section.text("client-id"),
        os.path.join(folder, os.path.expanduser(secret_file)) if secret_file else None,
        tuple(" ".join(section.texts("scopes")).replace(",", " ").split()),
        section.text("name-claim", "email"),
        section.text("groups-claim", "groups"),
        groups,
        seconds,
    )
    try:
        people.secret()
    except InvalidInput as error:
        raise Mistake(section.need("client-secret-file").line, str(error)) from None
    return people


def _workload(node: Node) -> WorkloadSettings:
    section = _Section(node, "an entry of `workloads`", _WORKLOAD)
    if not re.fullmatch(REALM, name := section.text("name")) or name == PEOPLE_REALM:
        fix = f"use up to 20 small letters, digits and hyphens, and not `{PEOPLE_REALM}`, which is for people"
        raise Mistake(section.need("name").line, f"{quoted(name)} cannot name an issuer; {fix}")
    if (keys := section.text("keys", "")) not in ("", OWN_CLUSTER):
        keys = section.url("keys")
    if not (rules := tuple(map(_rule, section.items("rules")))):
        raise Mistake(section.line, "with no `rules`, no token would be taken; add one with `subject` and `user`")
    issuer = section.text("issuer") if keys else section.url("issuer")
    grace, session = section.seconds("grace", 0), section.seconds("session", 0)
    return WorkloadSettings(name, issuer, section.text("audience"), keys or None, grace, session, rules)


def _rule(node: Node) -> WorkloadRule:
    section = _Section(node, "a rule", ("subject", "claims", "user", "role"))
    patterns = {"sub": section.text("subject")} if "subject" in section.nodes else {}
    if not isinstance(claims := section.nodes.get("claims", Fields(node.line, ())), Fields):
        raise Mistake(claims.line, "`claims` takes pairs; write `CLAIM: value` on each line below it")
    for key, value in claims.pairs:
        if (claim := _text(key, "a claim's name")) in patterns:
            raise Mistake(key.line, f"the claim {quoted(claim)} is repeated; write a rule for each value")
        patterns[claim] = _text(value, "a claim's value")
    if not any(each.strip("*") for each in patterns.values()):
        raise Mistake(node.line, "this rule would take anyone's token from that issuer; narrow `subject` or `claims`")
    if (role := section.text("role", Role.USER).lower()) not in list(Role):
        raise Mistake(section.need("role").line, f"there is no role {quoted(role)}; write admin, user or auditor")
    try:
        return WorkloadRule(patterns, check_name(section.text("user"), "user"), Role(role))
    except InvalidInput as error:
        raise Mistake(section.need("user").line, str(error)) from None
