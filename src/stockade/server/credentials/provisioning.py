"""Works out a sandbox's credentials for its grant: real values for the proxy, and placeholders for the agent."""

import hmac
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random

from stockade.model import limits
from stockade.model.record import Transport
from stockade.model.secret import Secret
from stockade.model.spec import HOME
from stockade.policy.grant import USUAL_HEADERS, Credential, Grant, Value
from stockade.policy.hosts import Host, Target
from stockade.policy.patterns import HostPattern
from stockade.server.credentials import placeholders
from stockade.server.credentials.checking import KEY_ID_MARK, PLACEHOLDER_MARK
from stockade.server.credentials.vault import Held, Vault
from stockade.server.registry import Sandbox
from stockade.server.store.credentials import StoredCredential

_AWS_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID")


@dataclass(slots=True)
class Provisioned:
    """The credentials for the proxy, and the variables and login files for the agent."""

    credentials: list[Credential] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # By path.


def secret_key(variable: str) -> str:
    """Where a `--secret` is kept among a sandbox's secrets and placeholders."""
    return f"secret:{variable}"


def stored_key(name: str) -> str:
    """The same for a stored credential."""
    return f"credential:{name}"


def variables_of(stored: StoredCredential) -> tuple[str, ...]:
    return _AWS_VARIABLES if stored.aws else (stored.env,) if stored.env else ()


def provision(sandbox: Sandbox, stored: list[Held], key: Secret) -> Provisioned:
    """Its own `--secret`s, then the stored credentials that its policy names. The first keeps a variable or file."""
    provisioned, maker = Provisioned(), _Placeholders(sandbox, key)
    for variable, hosts in sandbox.stored.secret_hosts.items():
        value = Value(sandbox.secrets[secret_key(variable)])
        provisioned.variables[variable] = placeholder = maker.get(secret_key(variable), variable, value)
        patterns = tuple(map(HostPattern.parse, hosts))
        provisioned.credentials.append(Credential(variable, placeholder.encode(), value, patterns, by_rule=False))
    for held in stored:
        _provision_stored(sandbox, held, provisioned, maker)
    return provisioned


def former(sandbox: Sandbox, vault: Vault, provisioned: Provisioned) -> Iterator[Credential]:
    """Every other value of each stored credential that it has ever had, under the placeholder that it was given."""
    kept, present = sandbox.stored.placeholders, {each.value for each in provisioned.credentials}
    for owner, name in sandbox.stored.had_credentials:
        placeholder = kept[stored_key(name)].encode()
        key_id = kept.get(f"key-id:{name}", "").encode() or placeholder
        for hosts, value in vault.known_values((owner, name)):
            if value not in present:
                yield Credential(name, placeholder, value, hosts, by_rule=True, aws_key_id=key_id)


def warnings_about(grant: Grant) -> list[str]:
    """For each `--secret` that would not work as its user expects."""
    warnings = []
    for credential in (each for each in grant.credentials if not each.by_rule):
        warnings += unscrubbed(credential.name, credential.value)
        for pattern in credential.hosts:
            if pattern.labels and "*" not in (name := ".".join(pattern.labels)):
                decision = grant.policy.decide(Target(Host.parse(name), pattern.port or 443))
                if not decision.allowed and pattern.port is None:
                    decision = grant.policy.decide_lookup(Host.parse(name))  # Its rule may be for another port.
                if decision.transport is not Transport.UPSTREAM:
                    why = f"[{decision.rule}] routes it direct" if decision.allowed else f"it is {decision.describe()}"
                    warnings.append(f"{credential.name} will not be injected on {pattern}: {why}")
    return warnings


def unscrubbed(name: str, value: Value | None) -> list[str]:
    if value is None or len(value.secret.reveal()) >= limits.SCRUBBED_LENGTH:
        return []
    return [f"{name} has under {limits.SCRUBBED_LENGTH} characters, too few to be scrubbed from responses"]


def _provision_stored(sandbox: Sandbox, held: Held, provisioned: Provisioned, maker: "_Placeholders") -> None:
    stored = held.stored
    if stored.id not in sandbox.stored.had_credentials:
        sandbox.change(had_credentials=(*sandbox.stored.had_credentials, stored.id))
    placeholder = maker.get(stored_key(stored.name), stored.env, held.value)
    key_id = maker.get(f"key-id:{stored.name}", None, held.value, placeholders.aws_key_id) if stored.aws else ""
    for variable, text in zip(variables_of(stored), (placeholder, key_id), strict=False):
        provisioned.variables.setdefault(variable, text)
    if stored.login_file is not None:
        text = stored.login_file.template.replace(PLACEHOLDER_MARK, placeholder).replace(KEY_ID_MARK, key_id)
        provisioned.files.setdefault(stored.login_file.path, text)
    headers = USUAL_HEADERS | {each.lower().encode() for each in stored.headers}
    provisioned.credentials.append(
        Credential(
            stored.name,
            placeholder.encode(),
            held.value,
            held.hosts,
            True,
            headers,
            frozenset(stored.query),
            key_id.encode() or None,
        )
    )


@dataclass(frozen=True, slots=True)
class _Placeholders:
    """Makes each of a sandbox's placeholders once. It outlasts a rotation of the value, and a restart.

    Programs remember a key in their home. So where that is a volume, the placeholder follows from the volume and the
    variable, under the install's key, and every sandbox with that home gets the same.
    """

    sandbox: Sandbox
    install_key: Secret

    def get(
        self,
        key: str,
        variable: str | None,
        value: Value | None,
        make: Callable[[Value | None, Random], str] = placeholders.like,
    ) -> str:
        kept = self.sandbox.stored.placeholders
        if key not in kept:
            source = self._source(variable or key)
            while (made := make(value, source)) in kept.values():  # Another credential has had this variable.
                pass
            self.sandbox.change(placeholders=(kept := {**kept, key: made}))
        return kept[key]

    def _source(self, purpose: str) -> Random:
        stored = self.sandbox.stored
        home = next((each.name for each in stored.spec.volumes if each.path == HOME), None)
        if home is None:
            return placeholders.FRESH
        return Random(
            hmac.digest(self.install_key.reveal(), json.dumps([stored.owner, home, purpose]).encode(), "sha256")
        )
