"""Through each step of a cluster's renewal, old and new pods shake hands, with the Secret that the Job makes."""

import contextlib
import datetime
import itertools
import os
import shutil
import signal
import ssl
import subprocess
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from lab.cluster import Cluster
from lab.waiting import eventually
from proxy.clients.mocks.daemons import AS_NOBODY, POSTGRES
from stockade.model.errors import InvalidInput
from stockade.net.pinned_names import certificates_in, name_of, serving
from stockade.net.tls import pinned
from stockade.server.cluster.install_secret import Wanted, completed

WANTED = Wanted("stockade", "stockade", "", "", "", "db.example.com/postgres", ("localhost",))
STEPS = ("prepare", "switch", "finish")
CLIENT, SERVER = ssl.PROTOCOL_TLS_CLIENT, ssl.PROTOCOL_TLS_SERVER


def as_helm_made_them():
    """The pairs of an install that an earlier chart began. They have no key identifiers."""
    secret, now = {}, datetime.datetime.now(datetime.UTC)
    for part in ("server", "gateway", "database"):
        key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={part}")
        draft = x509.CertificateBuilder(
            name, name, key.public_key(), 1, now.replace(2020, 1, 1), now.replace(2099, 1, 1)
        )
        secret[f"{part}.crt"] = draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
        secret[f"{part}.key"] = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    return secret


@pytest.fixture(params=[dict, as_helm_made_them])
def stages(request, tmp_path):
    """The Secret as a pod has it: at first, and after each step of two renewals."""
    secret, folders = request.param(), []
    for number, step in enumerate(("", *STEPS, *STEPS)):
        secret = completed(secret, wanted := replace(WANTED, renewal=step))
        assert completed(secret, wanted) == completed(secret, WANTED) == secret
        folders.append(folder := tmp_path / str(number))
        folder.mkdir()
        for name, text in ({"gateway-pairs.pem": ""} | secret).items():
            (folder / name).write_text(text)
    return folders


def agree(client, server, name):
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(back, there, server_hostname=name), server.wrap_bio(there, back, server_side=True)
    try:
        for end in ends * 3:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLCertVerificationError:
        return False
    return all(each.version() for each in ends)


def each_link(client, server):
    def trusting(name):
        return (client / f"{name}.crt").read_text()

    channel = pinned(SERVER, (server / "gateway.crt").read_text(), f"{server}/server")
    return {
        agree(pinned(CLIENT, trusting("server"), f"{client}/gateway"), channel, "server"),
        agree(pinned(CLIENT, trusting("database")), pinned(SERVER, None, f"{server}/database"), "database"),
        agree(ssl.create_default_context(cadata=trusting("ca")), pinned(SERVER, None, f"{server}/api"), "localhost"),
    }


def gateway(stage):
    return serving(f"{stage}/gateway", (stage / "gateway-pairs.pem").read_text())


def test_neighbouring_steps_trust_each_other_and_at_the_end_the_old_pairs_are_refused(stages):
    for pair in itertools.pairwise(stages):
        for client, server in itertools.product(pair, pair):
            assert each_link(client, server) == {True}
            peers = (client / "gateway.crt").read_text()
            assert agree(pinned(CLIENT, peers), gateway(server), name_of(peers))
    assert each_link(stages[3], stages[0]) == {False}
    assert len({(each / "key").read_text() for each in stages}) == 1


def test_a_sidecar_reaches_every_later_gateway_and_trusts_only_its_own_pin(stages):
    pins = [certificates_in((each / "gateway.crt").read_text())[0] for each in stages]

    for number, pin in enumerate(pins):
        assert all(agree(pinned(CLIENT, pin), gateway(each), name_of(pin)) for each in stages[max(0, number - 1) :])
    assert all(agree(pinned(CLIENT, pins[0]), gateway(each), "gateway") for each in stages)  # Of an earlier release.
    assert not agree(pinned(CLIENT, pins[-1]), gateway(stages[0]), name_of(pins[-1]))


@pytest.mark.slow
def test_the_bundled_database_takes_up_its_new_pair_and_keeps_its_connections(stages):
    def mount(stage):
        """At once, as the kubelet does."""
        subprocess.run(
            ["install", "-Dm600", "-o65534", "-t", folder / stage.name, *stage.glob("database*")], check=True
        )
        (folder / "link").symlink_to(stage.name)
        os.replace(folder / "link", folder / "secrets")

    def connect(stage):
        login = {"user": "stockade", "password": (stage / "database-password").read_text(), "dbname": "postgres"}
        with contextlib.suppress(psycopg.OperationalError):
            return psycopg.connect(host="127.0.0.1", sslmode="verify-ca", sslrootcert=stage / "database.crt", **login)

    folder = Path(tempfile.mkdtemp(prefix="database-"))
    shutil.chown(folder, 65534)
    script = (Cluster.CHART / "templates/database.yaml").read_text().partition("- |\n")[2].partition("  env:")[0]
    script = textwrap.dedent(script.rstrip()).replace("/data/", f"{folder}/").replace("/secrets/", f"{folder}/secrets/")
    script = script.replace("/usr/lib/postgresql/15/bin", str(POSTGRES)).replace("-h '*'", "-h 127.0.0.1")
    mount(stages[1])
    pod = subprocess.Popen([*AS_NOBODY, "sh", "-ec", script], cwd=folder, start_new_session=True)
    try:
        with eventually(lambda: connect(stages[0]), 60) as earlier:
            connect(stages[2]).close()
            assert connect(stages[3]) is None

            mount(stages[2])

            eventually(lambda: connect(stages[3])).close()
            connect(stages[1]).close()
            assert (connect(stages[0]), earlier.execute("SELECT 1").fetchone()) == (None, (1,))
            pod.terminate()
            assert pod.wait(30) in (0, 143) and not (folder / "15/postmaster.pid").exists()
            earlier.close()
    finally:
        os.killpg(pod.pid, signal.SIGKILL)  # As the container's end would.
        pod.wait()
        shutil.rmtree(folder)


def test_no_step_can_be_left_out():
    with pytest.raises(InvalidInput, match="the step that is due is prepare"):
        completed(completed({}, WANTED), replace(WANTED, renewal="switch"))
