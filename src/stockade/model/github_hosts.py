"""How GitHub names a repository, and where its API is. For the rule set `github`, and for `--git-push`."""

import re
from typing import NamedTuple

HOST = "github.com"
REPO = re.compile(r"(?P<owner>\w[\w.-]{0,99})/(?P<name>(?!\.+\Z)[\w.-]{1,100}?)(?:\.git)?", re.ASCII)


class ApiPlace(NamedTuple):
    """The API's host, and its two paths there."""

    host: str
    rest: str
    graphql: str


def is_hosted_by_github(host: str) -> bool:
    return host == HOST or host.endswith(".ghe.com")


def api_of(host: str) -> ApiPlace:
    if is_hosted_by_github(host):
        return ApiPlace(f"api.{host}", "", "/graphql")
    return ApiPlace(host, "/api/v3", "/api/graphql")
