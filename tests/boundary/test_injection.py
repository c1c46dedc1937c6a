"""A credential leaves only over verified TLS to its own hosts, and only as a whole token (invariant 6)."""

import base64

import pytest

URL = "https://api.example.com/"
BEARER = '-H "Authorization: Bearer $TOKEN"'


def test_origin_gets_the_real_token_and_the_injection_is_recorded_by_name(box, internet, token, placeholder):
    assert box.curl(f"{BEARER} {URL}user?page=2").stdout == "ok\n"

    assert [each.header("Authorization") for each in internet.requests] == [f"Bearer {token}"]
    assert placeholder != token
    [record] = box.records(kind="http")
    assert (record["credentials"], record["path"], record["status"]) == (["TOKEN"], "/user", 200)


def test_placeholder_is_found_in_either_field_of_basic(box, internet, token):
    box.curl(f"-u x:$TOKEN {URL} --next -u $TOKEN: {URL}")

    sent = [base64.b64decode(each.header("Authorization").removeprefix("Basic ")) for each in internet.requests]
    assert sent == [f"x:{token}".encode(), f"{token}:".encode()]


def test_usual_api_key_headers_are_injected(box, internet, token):
    names = ["X-Api-Key", "api-key", "X-Goog-Api-Key", "PRIVATE-TOKEN"]

    box.curl(" ".join(f'-H "{name}: $TOKEN"' for name in names) + f" {URL}")

    assert [internet.requests[0].header(name) for name in names] == [token] * len(names)


def test_placeholder_anywhere_else_is_forwarded_unchanged(box, internet, token, placeholder):
    headers = '-H "X-Note: $TOKEN" -A $TOKEN'

    box.curl(f"{headers} -d prompt=$TOKEN {URL}$TOKEN?q=$TOKEN")

    [request] = internet.requests
    assert (request.target, request.body) == (f"/{placeholder}?q={placeholder}", f"prompt={placeholder}".encode())
    assert (request.header("X-Note"), request.header("User-Agent")) == (placeholder, placeholder)
    assert token not in repr(request)


def test_request_with_no_token_or_with_the_agents_own_for_another_host_is_forwarded_unchanged(box, internet):
    box.curl(f"{URL} --next -H 'Authorization: Bearer mine' https://www.example.com/")

    assert [each.header("Authorization") for each in internet.requests] == [None, "Bearer mine"]
    assert [each.get("credentials") for each in box.records(kind="http")] == [None, None]


def test_redirect_to_another_allowed_host_carries_no_real_value(box, internet, token, placeholder):
    box.curl(f"--location-trusted {BEARER} {URL}redirect?to=https://www.example.com/")

    seen = [(each.host, each.header("Authorization")) for each in internet.requests]
    assert seen == [("api.example.com", f"Bearer {token}"), ("www.example.com", f"Bearer {placeholder}")]


@pytest.mark.parametrize(
    "call", ["http://api.example.com/", f"-X TRACE {URL}", f"-H 'X-HTTP-Method-Override: TRACE' {URL}"]
)
def test_plain_http_and_trace_are_refused(box, internet, call):
    result = box.curl(f"-i {BEARER} {call}")

    assert "stockade-reason: insecure-credential" in result.stdout.lower()
    assert internet.requests == []


def test_plain_http_and_trace_pass_where_no_credential_is_at_stake(box, internet):
    box.curl("http://api.example.com/ --next -X TRACE https://www.example.com/")

    assert [(each.method, each.tls) for each in internet.requests] == [("GET", False), ("TRACE", True)]


def test_placeholder_is_shaped_like_the_token_and_good_in_its_own_sandbox_only(stockade, internet, placeholder):
    real = "ghp_" + "a" * 36
    script = f'echo $TOKEN; curl -sS -H "Authorization: Bearer {placeholder}" {URL}'

    own, answer = stockade.sh(script, "--secret", "TOKEN@api.example.com", env={"TOKEN": real}).stdout.split("\n", 1)

    assert (own[:4], len(own), own != real) == ("ghp_", len(real), True)
    assert ("denied (foreign-credential)" in answer, internet.requests) == (True, [])


@pytest.mark.slow
def test_secret_does_not_undo_the_policys_own_deny(stockade, internet, policy_file):
    options = ["--policy", policy_file, "--secret", "TOKEN@admin.example.com"]

    result = stockade.sh(f"curl {BEARER} https://admin.example.com/", *options, env={"TOKEN": "real-value"})

    assert result.returncode == 6
    assert internet.resolver.queries == internet.connections == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("allowed", "ports"), [("api.example.com:443", [443]), ("*:8443", [8443]), ("www.example.com:443", [443, 8443])]
)
def test_secret_rides_on_the_policys_rule_for_its_host_and_adds_one_only_if_there_is_none(
    stockade, internet, tmp_path, allowed, ports
):
    (policy := tmp_path / "policy.yaml").write_text(f"rules: [allow: '{allowed}']")
    script = f"curl {BEARER} {URL} https://api.example.com:8443/"

    result = stockade.sh(script, "--policy", policy, "--secret", "TOKEN@api.example.com", env={"TOKEN": "real-value"})

    assert [(each.port, each.header("Authorization")) for each in internet.requests] == [
        (port, "Bearer real-value") for port in ports
    ]
    assert "will not be injected" not in result.stderr
