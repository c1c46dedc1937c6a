"""Sandboxes that are built ahead of their requests."""

import os
import signal
import time

import pytest

from lab import sdk
from lab.patching import patched
from lab.sdk import output
from lab.waiting import eventually
from stockade.model import limits

pytestmark = [pytest.mark.slow, pytest.mark.not_on("cluster", "gvisor", reason="they have no spares")]

CURL = 'curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/'


def folders(install):
    return {each.name for each in install.home.glob("sandboxes/*")}


def spares_for(install, **options):
    """Their ids, once they are ready. The install has no sandbox."""
    before = folders(install)
    for _ in range(2):
        sdk.create(install, **options).delete()
    return wait_for_spares(install, before)


def wait_for_spares(install, others):
    def ready():
        new = folders(install) - others
        return len(new) == limits.SPARES_ALIKE and len(sdk.first_processes(install)) == len(folders(install)) and new

    return eventually(ready)


def test_a_spare_is_unseen_until_it_gets_its_own_policy_ca_and_placeholders(fresh_stockade, internet):
    spares = spares_for(install := fresh_stockade(), allow=["api.example.com"])
    assert install.json("sandbox", "list") == []
    assert not spares & {each["sandbox_id"] for each in install.audit()}

    keyed = sdk.create(install, secrets={"TOKEN@api.example.com": "a-secret-value"}, env={"WORD": "a"})
    plain = sdk.create(install)
    assert keyed.id in spares
    assert output(keyed, f"touch /tmp/mine; {CURL}; echo $WORD; hostname").split() == ["ok", "a", keyed.name]
    assert output(plain, "echo $TOKEN$WORD; ls /tmp") == ""
    assert plain.exec(CURL).exit_code != 0
    for box, other in ((keyed, plain), (plain, keyed)):
        bundle = output(box, "cat $SSL_CERT_FILE")
        assert box.info()["ca_certificate"] in bundle
        assert other.info()["ca_certificate"] not in bundle


def test_a_spare_serves_no_request_that_differs_and_there_are_few(fresh_stockade, tmp_path):
    spares = spares_for(install := fresh_stockade())
    for options in ({"pids": 77}, {"name": "mine"}, {"mounts": [tmp_path]}, {"env": {"JAVA_HOME": "/opt/j"}}):
        box = sdk.create(install, **options)
        assert box.id not in spares
        box.delete()
    assert folders(install) == spares  # Nor is one built for what was asked once.
    spares_for(install, pids=78)
    spares_for(install, pids=79)
    assert len(folders(install)) == limits.SPARES


def test_a_spare_that_is_out_of_date_or_dead_is_built_anew(fresh_stockade, tmp_path):
    install = fresh_stockade()
    (home := tmp_path / "user").joinpath("bin").mkdir(parents=True)
    install.env |= {"HOME": str(home), "PATH": f"{home}/bin:{install.env['PATH']}"}
    (tool := home / "bin/tool").write_text("#!/bin/sh\necho old\n")
    tool.chmod(0o755)
    spares = spares_for(install)
    tool.write_text("#!/bin/sh\necho new\n")
    box = sdk.create(install)
    assert box.id in spares
    assert output(box, ["tool"]) == "new"
    box.delete()
    eventually(lambda: len(sdk.first_processes(install)) == limits.SPARES_ALIKE)
    for pid in sdk.first_processes(install):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not sdk.first_processes(install))
    assert [output(sdk.create(install), ["tool"]) for _ in range(2)] == ["new", "new"]


def test_spares_end_with_their_server_and_a_used_one_does_not(fresh_stockade):
    spares = spares_for(install := fresh_stockade())
    box = sdk.create(install)
    assert box.id in spares
    output(box, "echo kept >/tmp/file")
    wait_for_spares(install, {box.id})
    os.kill(install.json("server", "status")["pid"], signal.SIGKILL)
    eventually(lambda: len(sdk.first_processes(install)) == 1)
    assert install.ok("exec", box.name, "--", "cat", "/tmp/file") == "kept\n"
    assert folders(install) == {box.id}
    box.delete()
    spares_for(install)
    install.ok("server", "stop")
    assert folders(install) == set()


def test_spares_that_nobody_takes_are_removed(fresh_stockade, tmp_path):
    install = fresh_stockade(patched(tmp_path, "from stockade.model import limits; limits.SPARE_SECONDS = 5"))

    def has_one_after_a_request():
        sdk.create(install).delete()
        time.sleep(0.5)
        return folders(install)

    eventually(has_one_after_a_request)
    eventually(lambda: not folders(install))


def test_run_with_rm_leaves_no_name_at_its_exit_and_no_file_soon_after(fresh_stockade):
    install = fresh_stockade()
    for _ in range(2):
        install.ok("run", "--rm", "--name", "once", "--", "sh", "-c", "sleep 600 >/dev/null 2>&1 &")
    assert install.json("sandbox", "list") == []
    assert [each["action"] for each in install.audit()].count("sandbox.delete") == 2
    eventually(lambda: not folders(install))
