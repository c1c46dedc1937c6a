"""The schema that editors get takes the same shapes as the loader."""

import itertools
import json
from importlib.resources import files

import jsonschema
import pytest

from stockade.model.errors import InvalidInput
from stockade.policy import loader, syntax

SCHEMA = json.loads(files("stockade.policy").joinpath("schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)

TIMEOUTS = {"timeout": ["30s", 90, 0, 7200, "soon", []]}
RATE = {"rate": ["60/minute", "often"]}
QUIET = {"quiet": [True, False, "very", []]}
UNKNOWN = {"other": ["a"]}


def texts(text):
    return [text, [text, text], [], "", [[text]], {"a": text}]


def verbs(text):
    return dict.fromkeys(syntax.VERBS, texts(text))


# For each kind of mapping: where it stands in a file, and values of each key, good and bad.
PLACES = {
    None: (lambda it: it, {"rules": [[], "a", {}], "tests": [[], "a", ["a"]], "$schema": ["schema.json"]}),
    "rule": (
        lambda it: {"rules": [it]},
        verbs("a.example.com:443")
        | TIMEOUTS
        | QUIET
        | RATE
        | {
            "transport": ["direct", "upstream", "other"],
            "credentials": texts("token"),
            "foreign-credentials": ["allow", "deny", "yes", ["allow"]],
            "http": [[{"allow": "GET /"}], [], "GET /", ["GET /"]],
            "git": [[{"repo": "a/b"}], [], ["a/b"]],
            "model": [{"api": "openai"}, {}],
            "graphql": [[{"allow": "query a", "arguments": {"b": "c"}}], [{"deny": "query a", "fields": "b"}]],
            "mcp": [[{"allow": "a"}], [{"allow": "a", "fields": "b"}]],
            "protocol": ["tcp", "udp"],
        },
    ),
    "http": (lambda it: {"rules": [{"allow": "a", "http": [it]}]}, verbs("GET /a") | TIMEOUTS | QUIET | RATE),
    "include": (
        lambda it: {"rules": [it]},
        {
            "include": ["github", "other"],
            "repo": ["a/b", "a/*", ["a/b"]],
            "push": texts("a"),
            "credentials": texts("token"),
            "host": ["git.example.com", []],
            "http": [[{"allow": "GET /"}], []],
            "graphql": [[{"allow": "query *"}], []],
        },
    ),
    "git": (lambda it: {"rules": [{"allow": "a", "git": [it]}]}, dict.fromkeys(syntax.GIT_KEYS, texts("a/b"))),
    "test": (lambda it: {"rules": [], "tests": [it]}, verbs("GET https://a.example.com/")),
}


def mappings(values):
    """Every value of up to two keys, and the first two values of three."""
    for size in range(4):
        for keys in itertools.combinations(values, size):
            for chosen in itertools.product(*(values[key][: 2 if size == 3 else None] for key in keys)):
                yield dict(zip(keys, chosen, strict=True))


def loads(document):
    try:
        loader.load(json.dumps(document), "policy")
    except InvalidInput:
        return False
    return True


def test_schema_is_valid_and_has_the_loaders_keys():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert set(SCHEMA["properties"]) == set(syntax.SECTIONS)
    assert set(SCHEMA["definitions"]["rule"]["properties"]) == {*syntax.VERBS, *syntax.OPTIONS}
    assert set(SCHEMA["definitions"]["git"]["properties"]) == set(syntax.GIT_KEYS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", PLACES)
def test_schema_and_loader_take_the_same(kind):
    place, values = PLACES[kind]
    assert set(values) == set((SCHEMA["definitions"][kind] if kind else SCHEMA)["properties"])

    verdicts = [(each, loads(each)) for each in map(place, mappings(values | UNKNOWN))]

    assert [each for each, is_loaded in verdicts if VALIDATOR.is_valid(each) != is_loaded] == []
    assert {is_loaded for _, is_loaded in verdicts} == {True, False}
