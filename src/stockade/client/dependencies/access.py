"""What one tool needs in a sandbox. Each tool's module fills one in, and `request` joins them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stockade.client.dependencies.urls import Login, Url, has_key_in_path


@dataclass
class Access:
    """Rules in a policy's own words, by HOST:PORT, with the secrets and the settings that go with them."""

    tool: str
    option: str
    http: dict[str, list[dict[str, object]]] = field(default_factory=dict)
    git: dict[str, list[dict[str, object]]] = field(default_factory=dict)
    includes: dict[str, list[dict[str, object]]] = field(default_factory=dict)  # In place of those two, if alone there.
    secrets: dict[str, str] = field(default_factory=dict, repr=False)  # By VAR@HOST:PORT.
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # By their path from the home.
    local_ports: set[int] = field(default_factory=set)  # On this machine's loopback, where no rule leads.
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.warnings.append(f"{self.option}: {text}")

    def index(self, text: str) -> Url | None:
        """Lets it be read. The URL is not shown if it cannot be parsed, since a login may be anywhere in it."""
        if (url := Url.parse(text)) is None:
            self.warn(f"an index of {self.tool} is left out, since it is no plain http:// or https:// URL")
        elif has_key_in_path(str(url)):
            self.warn(f"{self.tool}'s index at {url.origin} is left out: its path seems to hold a token; use a login")
            return None
        else:
            self.read(url)
        return url

    def read(self, *folders: Url) -> None:
        for folder in folders:
            self.add(folder, allow=f"GET {folder.path}/**")

    def add(self, url: Url, **rule: object) -> None:
        if url.is_local:
            self.local_ports.add(url.port)
        else:
            self.http.setdefault(url.place, []).append(rule)

    def secret(self, value: str, urls: Sequence[Url]) -> str | None:
        """The variable that will hold its placeholder. None if the proxy would not send it."""
        if not (secure := [each for each in urls if each.scheme == "https" and not each.is_local]):
            self.warn(f"{self.tool}'s login for {urls[0].origin} is left out; it needs https:// and another machine")
            return None
        if not value.strip() or not value.isprintable():
            self.warn(f"{self.tool}'s login for {urls[0].origin} is left out, since it is not one line of text")
            return None
        known = {each: key.partition("@")[0] for key, each in self.secrets.items()}
        variable = known.get(value, f"STOCKADE_{self.tool.upper()}_LOGIN_{len(known) + 1}")
        self.secrets |= {f"{variable}@{each.place}": value for each in secure}
        return variable

    def masked(self, login: Login | None, url: Url) -> Login | None:
        """With a mark for each secret field, which the server replaces in `env`."""
        if login is None or not any(login):
            return None
        fields = []
        for value, is_secret in zip(login, (login.user_is_secret, login.password_is_secret), strict=True):
            if value and is_secret:
                if (variable := self.secret(value, [url])) is None:
                    return None
                value = mark(variable)
            fields.append(value)
        return Login(*fields)


def mark(variable: str) -> str:
    return "{{" + variable + "}}"
