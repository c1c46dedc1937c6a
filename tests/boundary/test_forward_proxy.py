"""The credential from `sandbox proxy-url` reaches no more from outside than the sandbox does from inside."""

import subprocess
from urllib.parse import urlsplit

import pytest

import lab
from lab.box import Box


def through(proxy, *arguments):
    """The status of the CONNECT, and that of the request."""
    argv = ["curl", "-sk", "--http1.1", "-o", "/dev/null", "-w", "%{http_connect} %{http_code}", "-p", "-x", proxy]
    return tuple(map(int, subprocess.run([*argv, *arguments], capture_output=True, timeout=60).stdout.split()))


@pytest.fixture(scope="module")
def proxy(stockade, session_box):
    return stockade.ok("sandbox", "proxy-url", session_box.name).strip()


def test_upstream_host_is_reached_with_injection_and_a_record(proxy, box, internet, token, placeholder):
    assert through(proxy, "-H", f"Authorization: Bearer {placeholder}", "https://api.example.com/") == (200, 200)
    assert [each.header("Authorization") for each in internet.requests] == [f"Bearer {token}"]
    assert [each["credentials"] for each in box.records(kind="http")] == [["TOKEN"]]


@pytest.mark.parametrize(
    ("host", "reason"),
    [("api.example.net", "no-rule"), ("admin.example.com", "rule"), ("direct.example.com", "not-upstream")],
)
def test_host_that_is_not_routed_upstream_gets_403_and_a_record(proxy, box, internet, host, reason):
    assert through(proxy, f"https://{host}/") == (403, 0)
    assert internet.resolver.queries == internet.connections == []
    assert box.denials() == {(reason, host)}


def test_http_rules_apply(proxy, internet):
    assert through(proxy, "https://rules.example.com/admin") == (200, 403)
    assert through(proxy, "https://rules.example.com/public") == (200, 200)
    assert [each.path for each in internet.requests] == ["/public"]


def test_address_guard_applies(proxy, box, internet):
    internet.resolver.set("proxied-mock.example.com", lab.LINK_LOCAL_MOCK)

    assert through(proxy, "https://proxied-mock.example.com/") == (403, 0)
    assert internet.connections == []
    assert box.denials() == {("address-guard", "proxied-mock.example.com")}


def test_sni_must_agree_with_the_connect_target(proxy, box, internet):
    assert through(proxy, "--connect-to", "::www.example.com:", "https://api.example.com/") == (200, 0)
    assert internet.connections == []
    assert box.denials() == {("name-mismatch", "www.example.com")}


def test_ipv6_target_is_read_as_an_address_and_a_port(proxy, internet):
    assert through(proxy, f"https://[{lab.ORIGIN_V6}]:8443/") == (200, 200)
    assert through(proxy, f"https://[{lab.ORIGIN_V6}]:443/") == (403, 0)
    assert [each.port for each in internet.requests] == [8443]


def test_missing_or_wrong_credential_gets_407(stockade, proxy, internet):
    url = urlsplit(proxy)

    for wrong in (proxy.replace(url.password, "wrong"), proxy.replace(f"{url.username}:{url.password}@", "")):
        assert through(wrong, "https://www.example.com/") == (407, 0)
    assert internet.resolver.queries == internet.connections == []
    assert stockade.audit("--denied", "--last", "1")[0]["reason"] == "unauthenticated"


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["stop", "delete"])
def test_credential_dies_with_the_sandbox(stockade, internet, ending):
    with Box(stockade, "--allow", "www.example.com") as box:
        proxy = stockade.ok("sandbox", "proxy-url", box.name).strip()
        assert through(proxy, "https://www.example.com/before") == (200, 200)

        stockade.ok("sandbox", ending, box.name)

        assert through(proxy, "https://www.example.com/after") == (407, 0)
    assert [each.path for each in internet.requests] == ["/before"]


@pytest.mark.slow
def test_policy_that_cannot_be_resolved_is_a_refusal(stockade, internet, policy_file):
    stockade.ok("policy", "set", "short-lived", policy_file)
    with Box(stockade, "--policy", "short-lived") as box:
        proxy = stockade.ok("sandbox", "proxy-url", box.name).strip()
        assert through(proxy, "https://www.example.com/before") == (200, 200)

        stockade.ok("policy", "delete", "short-lived")

        assert through(proxy, "https://www.example.com/after") == (403, 0)
        assert box.curl("https://www.example.com/after").returncode == 6
        assert box.denials() == {("policy-unresolved", "www.example.com")}
    assert [each.path for each in internet.requests] == ["/before"]
