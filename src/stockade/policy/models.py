"""A policy's `model:` rules: which models an API may run, and what its provider may do besides."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from stockade.model.bodies import Api, ModelCall
from stockade.model.facts import Cause
from stockade.model.model_apis import ENDPOINTS, Endpoint, Purpose
from stockade.policy.git import Objection, option_pattern
from stockade.policy.paths import PathPattern, RequestPath


@dataclass(frozen=True)
class ModelRule:
    """One API under `model:`."""

    api: Api
    where: str
    paths: tuple[str, ...]  # Its base paths.
    models: tuple[str, ...] | None = None  # None is every model.
    tools: tuple[str, ...] = ()
    budget: int | None = None

    def endpoint_at(self, method: str, path: RequestPath) -> Endpoint | None:
        for pattern, endpoint in self._endpoints:
            if endpoint.method == method and pattern.matches_literally(path):
                return endpoint
        return None

    def concerns(self, path: RequestPath) -> bool:
        """As wide as a deny, for the endpoints that take a prompt."""
        return any(each.matches_any_reading(path) for each, at in self._endpoints if at.purpose is not Purpose.LIST)

    def objection(self, call: ModelCall) -> Objection | None:
        for name in call.models if self.models is not None else ():
            if not _is_listed(name, self.models or ()):
                return Objection(f"does not list the model {name}", Cause.MODEL, name)
        for name in call.tools:
            if not _is_listed(name, self.tools):
                words = f"does not list `{name}` under `tools`, so the provider may not do that for this sandbox"
                return Objection(words, Cause.MODEL_TOOL, name)
        return None

    @cached_property
    def _endpoints(self) -> tuple[tuple[PathPattern, Endpoint], ...]:
        own = [each for each in ENDPOINTS if each.api is self.api]
        return tuple((PathPattern.parse(base.rstrip("/") + each.path), each) for base in self.paths for each in own)

    def __str__(self) -> str:
        return f"model {self.api}"


def _is_listed(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, option_pattern(each)) for each in patterns)


def base_path(api: Api, method: str, path: str) -> str | None:
    """What precedes the endpoint in a request's path. None if it ends in none."""
    segments = path.split("/")
    for each in ENDPOINTS:
        depth = each.path.count("/")
        if (each.api, each.method) == (api, method) and fnmatchcase("/".join(["", *segments[-depth:]]), each.path):
            return "/".join(segments[:-depth]) or "/"
    return None
