"""Each install fails its test on closing if its server has logged a crash."""

import signal
import socket

import pytest

import lab
from lab import sdk
from lab.remote import Remote
from lab.sdk import output
from lab.visitor import PORT, SERVING, visit
from lab.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def install(session_internet):
    with Remote(session_internet, {"STOCKADE_PORTS_HOST": lab.HOST_V4}) as install:
        yield install


@pytest.fixture
def transfers(tmp_path):
    """Starts a copy in, a copy out and a flood of output, none of which would end soon."""
    with open(tmp_path / "large", "wb") as file:
        file.truncate(8 << 30)

    def start(caller, box):
        output(box, "rm -f in; truncate -s 8G out")
        (tmp_path / "out").unlink(missing_ok=True)
        running = [
            caller.popen("sandbox", "cp", tmp_path / "large", f"{box.name}:in"),
            caller.popen("sandbox", "cp", f"{box.name}:out", tmp_path),
            caller.popen("exec", box.name, "--", "yes"),
        ]
        eventually(lambda: (tmp_path / "out").exists() and box.exec("test -s in && pgrep -x yes").exit_code == 0)
        return running

    yield start
    (tmp_path / "out").unlink(missing_ok=True)


def is_idle(box):
    return box.info()["usage"]["pids"] == 1


def failures(commands):
    return [(each.communicate(timeout=60)[1][:10], each.returncode) for each in commands]


def test_transfers_end_with_their_client_their_token_their_server_or_their_sandbox(install, transfers):
    box, failed = sdk.create(install, cpu="200m"), [("stockade: ", 1), ("stockade: ", 1), ("stockade: ", 125)]
    for caller in (install, admin := install.caller("operator", "admin")):
        for each in transfers(caller, box):
            each.send_signal(signal.SIGKILL)
            each.communicate()
        eventually(lambda: is_idle(box))

    running = transfers(admin, box)
    install.ok("token", "revoke", admin.token_id)
    assert "revoked meanwhile" in running[0].stderr.readline()
    assert failures(running[1:]) == failed[1:]
    assert running[0].communicate() == ("", "")
    eventually(lambda: is_idle(box))

    running = transfers(install, box)
    install.ok("server", "stop", "--force")
    assert failures(running) == failed
    install.ok("sandbox", "list")
    eventually(lambda: is_idle(box))

    running = transfers(install, box)
    box.delete()
    assert [status for _, status in failures(running)] == [1, 1, 137]


def test_a_port_listens_where_the_operator_says_and_moves_if_its_place_is_taken(install):
    box = sdk.create(install, **SERVING)
    url = box.url(PORT)
    assert url.startswith(f"http://{lab.HOST_V4}:")
    box.stop()
    with socket.create_server((lab.HOST_V4, int(url.split(":")[2].partition("/")[0]))):
        box.start()
    assert box.url(PORT) != url
    eventually(lambda: visit(box.url(PORT))[0] == 200)
