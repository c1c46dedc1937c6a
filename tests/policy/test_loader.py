import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.errors import InvalidInput
from stockade.model.limits import POLICY_BYTES
from stockade.policy.effective import EffectivePolicy
from stockade.policy.loader import check_credentials, load
from stockade.policy.patterns import HostPattern
from stockade.policy.rules import Policy

SAMPLE = """\
rules:
  - deny: admin.example.com
  - allow: api.example.com  # the API
    credentials: [example-token]
    http:
      - deny: "* /repos/*/*/keys/**"
      - allow: GET,POST /repos/**
  - allow: ["*.bücher.example.com", "[2001:db8::1]:8443"]
    transport: direct
"""


def digest(data):
    return EffectivePolicy(load(data, "p.yaml").policy).digest


def refusal(data):
    with pytest.raises(InvalidInput) as caught:
        load(data, "p.yaml")
    return str(caught.value)


def test_a_policy_loads_with_its_places():
    loaded = load(SAMPLE, "p.yaml")
    assert [(rule.where, rule.allows, rule.transport) for rule in loaded.policy.rules] == [
        ("p.yaml:2", False, "upstream"),
        ("p.yaml:3", True, "upstream"),
        ("p.yaml:8", True, "direct"),
    ]
    assert loaded.policy.rules[1].http[1].methods == {"GET", "HEAD", "POST"}
    assert loaded.policy.credentials == {"example-token"}
    assert loaded.policy.where_credential("example-token") == "p.yaml:3"
    assert loaded.warnings == ()
    assert load("rules: []", "p.yaml").policy == Policy.EMPTY


SAVED_DIFFERENTLY = {
    **{name: SAMPLE.encode(name) for name in ("utf-8", "utf-8-sig")},
    "crlf": SAMPLE.replace("\n", "\r\n"),
    "cr": SAMPLE.replace("\n", "\r"),
    "tabs after colons": SAMPLE.replace(": ", ":\t").replace("\n", "\t\n"),
    "typed methods": SAMPLE.replace("GET,POST", "post, get"),
    "typed names": SAMPLE.replace("admin.example.com", "Admin.Example.com.").replace("direct", "Direct"),
    "one credential": SAMPLE.replace("[example-token]", "example-token"),
    "document marks": f"---\n{SAMPLE}---\n",
    "json": json.dumps(yaml.safe_load(SAMPLE), indent="\t"),
}


@pytest.mark.parametrize("form", SAVED_DIFFERENTLY)
def test_a_policy_saved_differently_is_the_same_policy(form):
    assert digest(SAVED_DIFFERENTLY[form]) == digest(SAMPLE)


@pytest.mark.parametrize(
    ("rest", "line", "words"),
    [
        ("- allow: *.example.com", 2, "put it in quotes"),
        ("- allow: *-api.example.com", 2, "put it in quotes"),
        ("- allow: [2001:db8::1]:443", 2, "put it in quotes"),
        ("- allow: \u201c*.example.com\u201d", 2, "curly quotes"),
        ("\t- allow: a", 2, "indent with spaces"),
        ("- allow: a\n\thttp: []", 3, "indent with spaces"),
        ("- allow:\xa0a", 2, "special space '\\xa0'"),
        ("- allow: a\n\xa0\xa0http: []", 3, "special space"),
        ("- allow: a\r- deny: b\r- deny: \x01", 4, "control character"),
        ('- allow: "\\UFFFFFFFF"', 2, "not valid YAML"),
        ("- allow: https://example.com", 2, "is a URL"),
        ("- allow: a.com, b.com", 2, "each host by itself"),
        ("- allow:example.com", 2, "space after the colon"),
        ("- allow: 'a\n- deny: b", 2, "close quotes"),
        ("- allow:", 2, "empty"),
        ("- deny: []", 2, "empty"),
        ("- deny: all", 2, '"*" for every name'),
        ("- allow: no", 2, "no special meaning"),
        ("- allow: 10.10", 2, "four numbers"),
        ("- allow: [a, !b c]", 2, "tags"),
        ("- allow: &a [b]", 2, "anchors"),
        ("- alow: a", 2, "did you mean `allow`?"),
        ("- allow: a\n  allow: b", 3, "repeated"),
        ("- allow: a\n  deny: b", 3, "dash of its own"),
        ("- allow: a\n- http: [allow: GET /]", 3, "remove this line's dash"),
        ("- allow: a\nhttp: [allow: GET /]", 3, "indentation"),
        ("- allow: a\n  http:", 3, "no list of rules"),
        ("- allow: a\n  http: []", 3, "no list of rules"),
        ("- allow: a\n  http: null", 3, "no list of rules"),
        ("- allow: a\n  http:\n  - GET /", 4, "- allow: GET /**"),
        ("- allow: a\n  http:\n  - deny: /x", 4, "methods and one path"),
        ("- allow: a\n  http:\n  - deny: DELTE /x", 4, "not an HTTP method"),
        ("- allow: a\n  http: [allow: GET /]\n  transport: direct", 4, "needs interception"),
        ("- allow: a\n  credentials: [t]\n  transport: direct", 4, "needs interception"),
        ("- allow: a\n  credentials: t, u", 3, "list names"),
        ("- allow: a\n  transport: dirct", 3, "`upstream` or `direct`"),
        ("- deny: a\n  http: [deny: GET /]", 2, "to an allow rule"),
        ("- allow: a\n---\nrules: []", 4, "second document"),
        ("- deny: a # note\u2028- allow: b", 2, "control character"),
        ("", 1, "write [] for none"),
        pytest.param(" " + "[" * 100_000, 2, "nested", id="deep"),
        pytest.param("#" * POLICY_BYTES, 1, "larger than", id="large"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_fix(rest, line, words):
    message = refusal(f"rules:\n{rest}\n")
    assert message.startswith(f"p.yaml:{line}: ")
    assert words in message


def test_a_file_that_is_no_policy_says_why():
    assert "rules: []" in refusal(b"")
    assert "rules: []" in refusal("# nothing yet\n")
    assert "Markdown fence" in refusal(f"```yaml\n{SAMPLE}```\n")
    assert "no `rules:`" in refusal("- allow: a")
    assert refusal(SAMPLE.encode("utf-16")) == "p.yaml:1: this is not UTF-8 text; save the file as UTF-8"
    assert refusal(SAMPLE.encode("cp1252")) == "p.yaml:8: this is not UTF-8 text; save the file as UTF-8"


def test_every_faulty_rule_is_reported_at_once():
    message = refusal("rules:\n- alow: a\n- allow: b\n- deny: c/d\n")
    assert [line.split(" ")[0] for line in message.splitlines()] == ["p.yaml:2:", "p.yaml:4:"]


def test_a_faulty_option_is_named():
    with pytest.raises(InvalidInput, match=r"^--allow: 'https://example.com' is a URL"):
        Policy.EMPTY.allowing(["https://example.com"])


@pytest.mark.parametrize(
    ("head", "wide", "narrow"),
    [
        ("rules:\n\n", "- allow: '*.example.com'\n", "- deny: admin.example.com\n"),
        ("rules:\n\n", "- deny: 10.0.0.0/8\n", "- allow: 10.0.0.1:443\n"),
        ("rules:\n- allow: a\n  http:\n", "  - allow: GET /a/**\n", "  - deny: HEAD /a/*/b\n"),
    ],
)
def test_a_hidden_rule_is_a_warning(head, wide, narrow):
    line = head.count("\n") + 1
    (warning,) = load(head + wide + narrow, "p.yaml").warnings
    assert re.match(rf"p.yaml:{line + 1}: .* is hidden by an earlier rule \(p.yaml:{line} ", warning)
    assert load(head + narrow + wide, "p.yaml").warnings == ()


def test_a_credential_stays_within_its_own_hosts():
    policy = load(SAMPLE, "p.yaml").policy
    check_credentials(policy, {})
    check_credentials(policy, {"example-token": [HostPattern.parse("*.example.com")]})
    for hosts in (["api.example.org"], ["api.example.com:443"], []):
        with pytest.raises(InvalidInput, match=r"^p.yaml:3: the credential example-token is not for api\."):
            check_credentials(policy, {"example-token": [HostPattern.parse(host) for host in hosts]})


@given(st.integers(0, len(SAMPLE)), st.integers(0, 5), st.text(" \n\t-:[]{},*&!|>?%#\"'\\U0é", max_size=4))
def test_any_edit_gives_a_policy_or_a_message_with_a_line(start, removed, typed):
    try:
        digest(SAMPLE[:start] + typed + SAMPLE[start + removed :])
    except InvalidInput as error:
        assert all(re.match(r"p.yaml:\d+: .+; .", line) for line in str(error).splitlines())


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        ("{allow: db.example.com, protocol: tcp}", "needs a port"),
        ("{allow: 'db.example.com:1', protocol: udp}", "the only `protocol` is tcp"),
        ("{allow: 'db.example.com:1', protocol: tcp, credentials: [a]}", "`credentials` needs interception"),
        ("{allow: 'db.example.com:1', protocol: tcp, transport: upstream}", "`transport: upstream` needs"),
    ],
)
def test_a_tcp_rule_that_cannot_work_is_refused(rule, fix):
    assert load("rules: [{allow: 'db.example.com:1', protocol: TCP, transport: direct}]", "p").policy.rules[0].any_bytes
    with pytest.raises(InvalidInput, match=f"p:1: .*{fix}"):
        load(f"rules: [{rule}]", "p")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_that_is_cut_at_any_byte_is_read_or_refused_with_a_line(encoding):
    data = SAMPLE.encode(encoding)
    for end in range(len(data)):
        try:
            assert len(load(data[:end], "p").policy.rules) <= len(load(data, "p").policy.rules)
        except InvalidInput as error:
            assert str(error).split(":")[1].isdigit()
