"""The master key and the API's certificate are replaced while one machine serves."""

import os
import select
import shutil
import socket
import ssl

import pytest
from cryptography import x509

from lab.authority import EXPIRED
from lab.box import Box
from lab.remote import Remote
from lab.waiting import eventually
from stockade.model import limits
from stockade.server.certificates import Expiry
from stockade.server.cluster.install_secret import _pair
from stockade.server.store.store import Store

CALL = 'curl -sS -H "Authorization: Bearer $TOKEN" https://api.example.com/ >/dev/null; echo $TOKEN'


@pytest.mark.slow
def test_sandboxes_tokens_and_the_trail_outlast_a_rotation(internet, tmp_path):
    with Remote(internet) as install:
        box = Box(install, "--secret", "TOKEN@api.example.com", env={"TOKEN": "the-real-value"})
        admin, auditor, key = install.caller("ada", "admin"), install.caller("eve", "auditor"), install.home / "key"
        placeholder, old_key, old_public = box.ok(CALL), key.read_bytes(), install.ok("audit", "key").strip()
        (earlier := tmp_path / "earlier").write_text(install.ok("audit", "export"))
        head, server = install.ok("audit", "verify").strip(), install.json("server", "status")["pid"]

        assert "only an admin" in auditor("server", "rotate-key").stderr
        assert "leave out --key-file" in admin("server", "rotate-key", "--key-file", earlier).stderr
        assert "no token can ask" in admin("server", "backup", tmp_path / "backup").stderr
        public = admin.json("server", "rotate-key")["public_key"]

        assert (box.ok(CALL), install.json("server", "status")["pid"]) == (placeholder, server)
        assert [each.name for each in install.home.glob("key*")] == ["key"] and key.read_bytes() != old_key
        auditor.ok("audit", "verify", "--head", head)
        assert [each.split()[0] for each in auditor.ok("audit", "key", "--all").splitlines()] == [public, old_public]
        install.ok("audit", "verify", "--file", earlier, "--key", old_public)
        assert [each["actor"] for each in install.audit() if each.get("action") == "key.rotate"] == ["ada"]
        install.ok("server", "stop")
        new_key, database = key.read_bytes(), (install.home / "stockade.db").read_bytes()
        key.write_bytes(old_key)
        assert "is not the key of" in install("sandbox", "list").stderr
        assert (install.home / "stockade.db").read_bytes() == database
        key.write_bytes(new_key)
        assert box.ok(CALL) == placeholder
        assert {each.header("Authorization") for each in internet.requests} == {"Bearer the-real-value"}


@pytest.mark.slow
@pytest.mark.parametrize("had_switched", [False, True])
def test_the_next_server_ends_a_rotation_that_a_crash_interrupted(fresh_stockade, had_switched):
    install = fresh_stockade()
    install.ok("credential", "set", "key", "--env", "KEY", "--host", "api.example.com", input="the-real-value")
    install.ok("server", "stop")
    store = Store(install.home)
    store.key_files.make_next()
    if had_switched:
        store.rotation.switch("admin")
    in_force = store.keys().master.reveal()
    store.database.close()

    assert [each["name"] for each in install.json("credential", "list")] == ["key"]

    eventually(lambda: not install.json("server", "status")["warnings"])
    assert (install.home / "key").read_bytes() == in_force
    install.ok("server", "rotate-key")
    install.ok("server", "stop")
    assert (len(install.json("credential", "list")), install.json("audit", "verify")["ok"]) == (1, True)


@pytest.mark.slow
def test_the_listener_takes_up_new_files_and_warns_of_their_end(internet, tmp_path):
    files = tmp_path / "certificate", tmp_path / "key"
    unchecked = ssl.create_default_context()
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE

    def put(name, count=2):
        for source, file in list(zip(internet.issue(name), files, strict=True))[:count]:
            os.replace(shutil.copy(source, tmp_path / "draft"), file)
        return ssl.PEM_cert_to_DER_cert(files[0].read_text())

    def connect():
        return unchecked.wrap_socket(socket.create_connection(("127.0.0.1", install.port)))

    def served():
        with connect() as connection:
            return connection.getpeercert(binary_form=True)

    first = put("localhost")
    with Remote(internet, {"STOCKADE_TLS_CERT": files[0], "STOCKADE_TLS_KEY": files[1]}) as install, connect() as open_:
        auditor = install.caller("eve", "auditor")
        assert "warning" not in (status := install.ok("server", "status")) and "api certificate" in status
        assert b'stockade_certificate_expiring{certificate="api"} 0' in auditor.request("GET", "/metrics")[1]

        put(EXPIRED, count=1)
        eventually(lambda: "still the earlier one" in install.ok("server", "status"))
        assert served() == first

        second = put(EXPIRED)
        eventually(lambda: served() == second)
        assert "the api certificate expired at" in install.ok("server", "status")
        eventually(lambda: "WARNING the api certificate expired at" in install.logs())
        auditor.tls = unchecked
        assert b'stockade_certificate_expiring{certificate="api"} 1' in auditor.request("GET", "/metrics")[1]
        open_.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert open_.recv(12) == b"HTTP/1.1 200"


@pytest.mark.slow
def test_nothing_arrives_before_a_clients_first_request(internet):
    """`websockets` reads in one thread as it writes in another. A session ticket just then can cost it the request."""
    with Remote(internet) as install:
        plain = socket.create_connection(("127.0.0.1", install.port))
        with install.tls.wrap_socket(plain, server_hostname="localhost") as tls:
            assert tls.version() == "TLSv1.3"
            assert not select.select([tls], [], [], 0.5)[0]
            tls.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert tls.recv(12) == b"HTTP/1.1 200"


def test_the_warning_begins_a_month_before_the_end(monkeypatch):
    expiry = Expiry.of("gateway", x509.load_pem_x509_certificate(_pair("gateway", False)[0].encode()))

    monkeypatch.setattr("time.time", lambda: expiry.ends - limits.CERTIFICATE_WARNING_SECONDS - 1)
    assert expiry.warning is None
    monkeypatch.setattr("time.time", lambda: expiry.ends - limits.CERTIFICATE_WARNING_SECONDS)
    assert expiry.warning == f"the gateway certificate expires at {expiry.date}; replace it"
