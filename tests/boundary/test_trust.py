"""Clients trust the sandbox's CA with no options, and the gateway verifies origins."""

import pytest

from lab.box import Box

pytestmark = pytest.mark.slow

ISSUER = "curl -sS -o /dev/null -w '%{{certs}}' https://{}/ | grep -m1 Issuer"


def test_strict_clients_accept_the_chain(box):
    source = """
        import ssl, urllib.request
        context = ssl.create_default_context()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        print(urllib.request.urlopen("https://www.example.com/", context=context).status)
    """
    openssl = "openssl s_client -x509_strict -verify_return_error -verify_hostname www.example.com www.example.com:443"

    assert box.python(source) == 200
    assert "Verification: OK" in box.ok(openssl)


def test_each_root_is_in_the_capath_and_the_home_leads_nss_to_them(box):
    client = "openssl s_client -no-CAfile -no-CAstore -CApath /etc/ssl/certs -verify_return_error"
    databases = 'sed -n "s|.*sql:\\(/etc[^\']*\\).*|\\1/cert9.db|p" ~/.pki/nssdb/pkcs11.txt'

    assert box.ok(f"{client} www.example.com:443; {client} direct.example.com:443").count("Verification: OK") == 2
    assert box.ok(f"touch ~/.pki/nssdb/probe; head -qc 6 $({databases})") == "SQLiteSQLite"


def test_name_too_long_for_a_common_name_gets_a_certificate(box):
    assert box.curl(f"https://{'a' * 60}.under_score.example.com/").stdout == "ok\n"


def test_direct_host_shows_its_own_certificate_beside_an_intercepted_one(box):
    assert "Lab root" in box.ok(ISSUER.format("direct.example.com"))
    assert "Lab root" not in box.ok(ISSUER.format("www.example.com"))
    connections = {each["host"]: each["transport"] for each in box.records(kind="connect")}
    assert connections == {"direct.example.com": "direct", "www.example.com": "upstream"}


def test_client_that_pins_its_roots_is_told_to_use_direct(box, internet):
    fetch = "--cacert /tmp/pinned.pem --capath /nowhere https://{}.example.com/"
    box.ok("cat >/tmp/pinned.pem", input=internet.ca_file.read_text())

    refused = box.curl(fetch.format("www"))

    assert refused.returncode == 60
    assert "refused our certificate" in refused.stderr
    assert "transport: direct" in refused.stderr
    assert internet.requests == []
    assert box.curl(fetch.format("direct")).stdout == "ok\n"


@pytest.mark.parametrize(
    ("host", "cause"), [("expired", "expired"), ("self-signed", "self-signed certificate"), ("misnamed", "mismatch")]
)
def test_origin_with_a_bad_certificate_gives_502_and_gets_no_credential(box, internet, host, cause):
    result = box.curl(f'-i -H "Authorization: Bearer $TOKEN" https://{host}.example.com/')

    assert result.stdout.startswith("HTTP/1.1 502")
    assert cause in result.stdout.replace(f"{host}.example.com", "")
    assert internet.requests == []
    assert box.denials() == {("origin-tls", f"{host}.example.com")}


def test_each_sandbox_and_each_start_has_its_own_ca(stockade, box):
    leaf = box.ok("openssl s_client www.example.com:443 | openssl x509")
    assert box.sh("openssl verify", input=leaf).returncode == 0

    with Box(stockade, "--allow", "www.example.com") as other:
        assert other.sh("openssl verify", input=leaf).returncode != 0
        before = other.ok("openssl s_client www.example.com:443 | openssl x509")
        stockade.ok("sandbox", "stop", other.name)
        stockade.ok("sandbox", "start", other.name)

        assert other.sh("openssl verify", input=before).returncode != 0
        assert other.curl("https://www.example.com/").stdout == "ok\n"
