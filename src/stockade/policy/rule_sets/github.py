"""Reads the parameters of `include: github`, and makes the values for github.yaml."""

import re

from stockade.model.errors import InvalidInput
from stockade.model.github_hosts import HOST, REPO, api_of
from stockade.model.push import BRANCHES, whole_ref
from stockade.model.text import quoted
from stockade.policy import syntax
from stockade.policy.hosts import Host, join_port, split_port
from stockade.text.decoding import Mistake
from stockade.text.document import Node, Text

KEYS = ("repo", "push", "credentials", "host")


def values(fields: dict[str, Node], line: int) -> dict[str, list[str]]:
    """None but `push` and `branch` can hold a wildcard."""
    repo, given = fields.get("repo"), fields.get("host", Text(line, HOST, bare=False))
    if not isinstance(repo, Text) or not (named := REPO.fullmatch(repo.value)):
        fix = "write `repo: acme/app`, and another `include` for each further one"
        raise Mistake(repo.line if repo else line, f"`include: github` needs one repository, by owner and name; {fix}")
    if not isinstance(given, Text):
        raise Mistake(given.line, "`host` takes one value; write one like git.example.com")
    host, port = syntax.parsed(given, _place)
    api, push = api_of(host), list(syntax.git_names(fields.get("push"), "push"))
    return {
        "host": [join_port(host, port)],
        "api": [join_port(api.host, port)],
        "rest": [api.rest],
        "graphql": [api.graphql],
        "repo": [f"{named['owner']}/{named['name']}"],
        "owner": [named["owner"]],
        "name": [named["name"]],
        "push": push,
        "branch": [ref.removeprefix(BRANCHES) for ref in map(whole_ref, push) if ref.startswith(BRANCHES)],
        "credentials": sorted(syntax.credentials(fields["credentials"])) if "credentials" in fields else [],
    }


def _place(text: str) -> tuple[str, int]:
    if not re.fullmatch(r"[\w.:\[\]-]+", text):
        raise InvalidInput(f"{quoted(text)} is not one host; write the server's name, like git.example.com")
    host, port = split_port(text)
    return Host.parse(host).text, port or 443
