"""Where an agent's model API is, by its preset or the user's base URL, and the rule that allows calls to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from stockade.agents.preset import ModelApi, Plain
from stockade.model.errors import InvalidInput
from stockade.model.model_apis import BASE_PATHS
from stockade.policy import host_ports
from stockade.policy.hosts import Host, join_port
from stockade.policy.patterns import is_tunnel
from stockade.policy.tools.folding import literal

_PORTS = {"https": 443, "http": 80}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A model API's base URL, taken apart."""

    api: ModelApi
    scheme: str
    host: str
    port: int
    prefix: str
    is_local: bool  # `host` is then the sandbox's own tunnel to that port of the host's localhost.

    @property
    def place(self) -> str:
        return join_port(self.host, self.port)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.place.removesuffix(f':{_PORTS[self.scheme]}')}{self.prefix}"

    def http(self, more: Sequence[Plain]) -> list[Plain]:
        """The preset's rules and these, beneath the URL's path."""
        prefix = self._prefix_pattern

        def moved(value: Plain) -> Plain:
            if isinstance(value, dict):
                return {key: moved(each) if key in ("allow", "deny", "ask") else each for key, each in value.items()}
            return list(map(moved, value)) if isinstance(value, list) else value.replace("/", f"{prefix}/", 1)

        return list(map(moved, (*self.api.http, *more)))

    def model(self, tools: Sequence[str]) -> Plain | None:
        """The preset's rule, beneath the URL's path, and with these tools too."""
        if (rule := self.api.model) is None:
            return None
        # SDKs add the API's version to a bare host, and none to a URL that has a path.
        paths = rule.paths or (("/",) if urlsplit(self.api.url).path.strip("/") else BASE_PATHS[rule.api])
        entry: dict[str, Plain] = {
            "api": rule.api.value,
            "path": [(self._prefix_pattern + each).rstrip("/") or "/" for each in paths],
            "tools": [*dict.fromkeys((*rule.tools, *tools))],
        }
        if rule.models is not None:
            entry["models"] = [*rule.models]
        if rule.budget is not None:
            entry["budget"] = str(rule.budget)
        return entry

    @property
    def _prefix_pattern(self) -> str:
        return "/".join(map(literal, self.prefix.split("/")))


def endpoint_of(api: ModelApi, variables: Mapping[str, str]) -> Endpoint:
    """No message shows the URL, which may hold a password."""
    given = variables.get(api.url_variable or "", "").strip()
    what = f"${api.url_variable}" if given else "the preset's `url`"
    try:
        url = urlsplit(given or api.url)
        host, usual_port = Host.parse(url.hostname or ""), _PORTS[url.scheme]
        port = url.port or usual_port
    except (ValueError, KeyError, InvalidInput):
        raise InvalidInput(f"{what} is not a URL; write one like https://llm.example.com/path") from None
    if url.username is not None or url.query or url.fragment:
        raise InvalidInput(f"{what} holds a login or a query; remove that, and put the key in ${api.keys[0]}")
    prefix = url.path.rstrip("/")
    if host == host_ports.LOCALHOST or host.address in host_ports.ADDRESSES:
        if url.scheme == "https":
            raise InvalidInput(f"{what} is HTTPS on this machine's loopback; give the service's plain http:// URL")
        return Endpoint(api, "http", host_ports.added_name(port), port, prefix, True)
    if url.scheme == "http" and not is_tunnel(host):
        fix = "use https, or the address that `stockade tunnel add NAME HOST:PORT --allow-credentials` prints"
        raise InvalidInput(f"{what} is plain HTTP, which would carry the key unencrypted; {fix}")
    return Endpoint(api, url.scheme, host.text, port, prefix, False)
