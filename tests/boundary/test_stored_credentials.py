"""`credential set`, with `credentials:` in a policy."""

from urllib.parse import parse_qs, urlsplit

import pytest

from lab.box import Box

pytestmark = pytest.mark.slow

VALUE = "real+value/with&signs="
POLICY = """
rules:
  - allow: api.example.com
    credentials: [service-key]
  - allow: www.example.com
"""
SETTINGS = ["--env", "KEY", "--host", "*.example.com", "--header", "X-Service", "--query", "key"]


@pytest.fixture(scope="module")
def holder(stockade, tmp_path_factory):
    (policy := tmp_path_factory.mktemp("policy") / "policy.yaml").write_text(POLICY)
    stockade.ok("credential", "set", "service-key", *SETTINGS, input=f"{VALUE}\r\n")
    with Box(stockade, "--policy", policy) as box:
        yield box
    stockade.ok("credential", "delete", "service-key")


def test_opted_in_header_and_parameter_are_injected_and_no_others(holder, internet):
    holder.curl('-H "X-Service: $KEY" -H "X-Other: $KEY" "https://api.example.com/?key=$KEY&other=$KEY"')

    [request] = internet.requests
    query = parse_qs(urlsplit(request.target).query)
    assert request.header("X-Service") == query["key"][0] == VALUE
    assert request.header("X-Other") == query["other"][0] != VALUE
    assert holder.records(kind="http")[-1]["credentials"] == ["service-key"]


def test_rule_that_does_not_name_the_credential_gets_no_injection(holder, internet):
    placeholder = holder.ok('echo $KEY; curl -sS -o /dev/null -H "X-Service: $KEY" https://www.example.com/').strip()

    assert [each.header("X-Service") for each in internet.requests] == [placeholder]


def test_listing_shows_the_name_and_never_the_value(stockade, holder):
    listing = stockade.ok("credential", "list", "--json")

    assert "service-key" in listing
    assert VALUE not in listing


@pytest.mark.parametrize(("host", "name"), [("api.example.org", "service-key"), ("api.example.com", "unknown-key")])
def test_policy_that_cannot_use_its_credential_is_refused_with_its_line(stockade, holder, tmp_path, host, name):
    (policy := tmp_path / "policy.yaml").write_text(f"rules:\n  - allow: {host}\n    credentials: [{name}]\n")

    result = stockade("run", "--rm", "--policy", policy, "--", "echo", "ran")

    assert (result.returncode, result.stdout) == (125, "")
    assert "policy.yaml:3:" in result.stderr or "policy.yaml:2:" in result.stderr
    assert name in result.stderr
