"""`stockade allow` is suggested only where it would help, and only for what is safe to paste."""

import pytest

from stockade.model.facts import Cause, RuleDenial
from stockade.model.record import Reason
from stockade.policy.allow_command import allow_command
from stockade.policy.calls import Call

HOST, UNLISTED = "api.example.com", RuleDenial(cause=Cause.NO_HTTP_RULE)


@pytest.mark.parametrize(
    ("call", "denial", "words"),
    [
        (Call(HOST), None, HOST),
        (Call(HOST, 443, "GET", "/$(x)"), None, HOST),
        (Call(HOST, 8443), None, f"{HOST}:8443"),
        (Call(HOST, 443, "POST", "/v1/a%20b"), UNLISTED, f"'POST https://{HOST}/v1/a%20b'"),
        (Call(HOST, 80, "PUT", "/"), UNLISTED, f"'PUT http://{HOST}/'"),
    ],
)
def test_a_missing_rule_gets_its_command(call, denial, words):
    reason = Reason.HTTP_RULE if denial else Reason.NO_RULE
    assert allow_command(call, reason, denial, "box") == f"stockade allow {words} --sandbox box"


@pytest.mark.parametrize("path", ["/'; id; '", "/**", "/$(id)", "/a b", "/\x1b[2J", "/" + "a" * 300])
def test_no_path_is_suggested_that_means_more_than_it_seems(path):
    assert allow_command(Call(HOST, 443, "GET", path), Reason.HTTP_RULE, UNLISTED, "box") is None


@pytest.mark.parametrize("host", ["--save", "*.example.com", "localhost", "127.0.0.2", ""])
def test_no_host_is_suggested_that_is_an_option_a_pattern_or_guarded(host):
    assert allow_command(Call(host, 443), Reason.NO_RULE, None, "box") is None


def test_nothing_is_suggested_for_any_other_reason_or_the_ceiling():
    call = Call(HOST, 443, "GET", "/")
    assert [each for each in Reason if allow_command(call, each, None, "box")] == [Reason.NO_RULE]
    assert allow_command(call, Reason.NO_RULE, RuleDenial(by_ceiling=True), "box") is None
