"""`server stop` cuts nothing off unasked, and a client of another version is told."""

import pytest

from lab import sdk
from stockade import Sandbox
from stockade.model import version

pytestmark = pytest.mark.slow


def test_stop_refuses_while_a_command_runs_and_says_what_it_cuts_off_when_forced(fresh_stockade):
    stockade = fresh_stockade()
    stockade.ok("sandbox", "create", "--name", "busy", "--", "sleep", "600")

    with stockade.popen("exec", "busy", "--", "sh", "-c", "echo begun; sleep 600") as running:
        assert running.stdout.readline() == "begun\n"
        refused = stockade("server", "stop")
        assert (refused.returncode, running.poll()) == (1, None)
        assert "run in busy; let them end, or add --force" in refused.stderr

        assert stockade("server", "stop", "--force").stderr == "stockade: cut off 1 running command\n"
        assert running.wait() == 125
        assert "the server was stopped while the command ran" in running.stderr.read()

    assert stockade.json("sandbox", "get", "busy")["state"] == "running"
    quiet = stockade("server", "stop")  # A background command is no obstacle: it runs on.
    assert (quiet.returncode, quiet.stderr) == (0, "")


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_client_of_another_version_is_warned_once(remote, monkeypatch, recwarn, is_remote):
    with sdk.pointed_at(remote.caller("versions") if is_remote else remote), Sandbox.create() as box:
        assert box.exec("true").exit_code == 0
        assert not [each for each in recwarn if "stockade" in str(each.message)]
        monkeypatch.setattr(version, "VERSION", "99.0")

        with pytest.warns(UserWarning, match=r"the server is version '0\..* and this is 99\.0; ") as warned:
            Sandbox.get(box.name).exec("true")

    assert len(warned) == 1
