"""Each server has two names. The policy allows both, but only one with `protocol: tcp`."""

import pytest

import lab
from proxy.clients.mocks import daemons

pytestmark = pytest.mark.slow
PSQL = "PGPASSWORD=mock psql -h {} -U agent postgres -Atc"


@pytest.fixture(autouse=True)
def names(internet, box):
    for name in ("db", "ssh", "other"):
        internet.resolver.set(f"{name}.example.com", lab.SPARE_V4)
    box.forget()


@pytest.fixture(scope="module")
def postgres_log(session_internet):
    with daemons.postgres(session_internet, "db.example.com", "mock") as log:
        yield log


@pytest.fixture(scope="module")
def sshd_log(session_internet, box):
    with daemons.sshd(session_internet) as folder:
        box.ok("umask 077; mkdir ~/.ssh; cat >~/.ssh/id_ed25519", input=(folder / "user").read_text())
        box.ok("cat >~/.ssh/known_hosts", input=f"*.example.com {(folder / 'host.pub').read_text()}")
        yield folder / "log"


def test_psql_queries(box, postgres_log):
    result = box.sh(f"{PSQL.format('db.example.com')} 'select 6 * 7'")
    assert (result.stdout, result.stderr) == ("42\n", "")
    assert "statement: select 6 * 7" in postgres_log.read_text()
    assert box.records(kind="connect", verdict="allow", host="db.example.com", port=5432)


def test_psql_is_refused_without_the_rule(box, postgres_log):
    before = postgres_log.read_text().count("connection received")
    assert box.sh(f"{PSQL.format('other.example.com')} 'select 1'").returncode == 2
    assert postgres_log.read_text().count("connection received") == before
    assert box.denials() == {("unknown-protocol", "other.example.com")}


def test_ssh_runs_a_command(box, sshd_log):
    result = box.sh("head -c 5000000 /dev/zero | ssh guest@ssh.example.com 'id -un; wc -c'")
    assert (result.stdout, result.stderr) == ("guest\n5000000\n", "")
    assert f"Accepted publickey for guest from {lab.HOST_V4}" in sshd_log.read_text()


def test_ssh_is_refused_without_the_rule(box, sshd_log):
    before = sshd_log.read_text().count("Accepted")
    assert box.sh("ssh guest@other.example.com true").returncode == 255
    assert sshd_log.read_text().count("Accepted") == before
    assert box.denials() == {("unknown-protocol", "other.example.com")}
