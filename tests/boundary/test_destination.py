"""The name that was judged is the name that is dialled (invariant 3)."""

import pytest

import lab


@pytest.mark.parametrize(
    "url", ["http://chosen.example.com", "https://chosen.example.com", "https://direct.example.com"]
)
def test_allowed_name_sent_to_another_address_goes_to_its_own(box, internet, url):
    assert box.curl(f"--connect-to ::{lab.OTHER_V4}: {url}").stdout == "ok\n"
    assert [each.address for each in internet.requests] == [lab.ORIGIN_V4]


def test_denied_sni_sent_to_an_allowed_address_gets_an_alert(box, internet):
    result = box.curl("--connect-to ::api.example.com: https://api.example.net/")

    assert "alert access denied" in result.stderr
    assert internet.connections == []
    assert "api.example.net" not in internet.resolver.names
    assert box.denials() == {("no-rule", "api.example.net")}


@pytest.mark.parametrize("host", ["admin.example.com", "other.example.com", "api.example.com:8443"])
def test_host_that_differs_from_the_sni_is_refused(box, internet, host):
    result = box.curl(f"-i -H 'Host: {host}' https://api.example.com/")

    assert "stockade-reason: name-mismatch" in result.stdout.lower()
    assert internet.requests == []


def test_host_must_agree_on_every_request_of_a_connection(box, internet):
    first = b"GET /first HTTP/1.1\r\nHost: API.example.com.:80\r\n\r\n"
    second = b"GET /second HTTP/1.1\r\nHost: other.example.com\r\nConnection: close\r\n\r\n"

    replies = box.send(first + second, "api.example.com")

    assert b"name-mismatch" in replies
    assert [each.path for each in internet.requests] == ["/first"]


def test_absolute_target_cannot_name_another_host(box, internet):
    request = b"GET http://admin.example.com/ HTTP/1.1\r\nHost: api.example.com\r\nConnection: close\r\n\r\n"

    assert box.send(request, "api.example.com").startswith(b"HTTP/1.1 403")
    assert internet.requests == []


def test_tls_without_sni_is_judged_by_the_name_last_resolved_else_as_an_address(box, internet):
    internet.resolver.set("no-sni.example.com", lab.OTHER_V4)
    script = r"printf 'GET / HTTP/1.0\r\n\r\n' | openssl s_client -quiet -noservername -connect %s:443"

    unnamed = box.sh(script.replace("%s", "198.18.0.99"))
    named = box.sh(script.replace("%s", "no-sni.example.com"))

    assert "alert access denied" in unnamed.stderr
    assert box.denials() == {("no-rule", "198.18.0.99")}
    assert named.stdout.endswith("ok\n")
    assert [(each.address, each.sni) for each in internet.requests] == [(lab.OTHER_V4, "no-sni.example.com")]
