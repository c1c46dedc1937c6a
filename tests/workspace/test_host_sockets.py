"""A socket that the host makes in a workspace after the start has no mask."""

import os
import socket
import subprocess

import pytest

from lab.box import Box
from lab.patching import patched
from lab.waiting import eventually
from stockade.drivers.local import socket_fence

pytestmark = pytest.mark.slow

CONNECT = "import socket, sys; print(int(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]) == 0))"
SERVE = "import socket, time; (s := socket.socket(socket.AF_UNIX)).bind('own'); s.listen(); print(flush=True); input()"
ASK_THE_API = "curl -s -o /dev/null -w '%{http_code}' http://localhost/v1/sandboxes --unix-socket door"


def test_later_socket_of_the_hosts_is_out_of_reach_where_the_kernel_can_and_the_agents_own_is_not(stockade, tmp_path):
    with Box(stockade, "--workspace", tmp_path) as box, socket.socket(socket.AF_UNIX) as hosts:
        hosts.bind(str(tmp_path / "late"))
        hosts.listen()
        with box.popen("python3", "-c", SERVE, stdin=-1) as other_command:
            other_command.stdout.readline()
            assert box.python(CONNECT, "own") == 1
            other_command.communicate("\n")
        is_closed = socket_fence.is_available() or stockade.json("sandbox", "get", box.name)["runtime"] == "gvisor"
        assert box.python(CONNECT, "late") == (0 if is_closed else 1)

        stockade.ok("server", "stop")
        assert box.python(CONNECT, "late") == (0 if is_closed else 1)


def test_files_still_move_between_folders(stockade, tmp_path):
    move = "import os; os.rename('a/file', 'b/file'); os.link('b/file', 'a/link'); os.rename('b', 'a/b')"
    result = stockade.sh(f'mkdir a b; touch a/file; python3 -c "{move}"', "--workspace", tmp_path)

    assert (result.returncode, (tmp_path / "a/b/file").exists()) == (0, True), result.stderr


@pytest.mark.not_on("gvisor", reason="it reaches no socket of the host's on any kernel")
def test_on_an_older_kernel_the_api_still_refuses_a_sandbox_that_reaches_its_socket(fresh_stockade, tmp_path):
    older = "from stockade.linux import kernel; kernel.landlock_abi = lambda: 0"
    stockade = fresh_stockade(patched(tmp_path / "patch", older))
    (workspace := tmp_path / "workspace").mkdir()
    with Box(stockade, "--workspace", workspace) as box:
        os.link(stockade.home / "server.sock", workspace / "door")

        assert box.sh(ASK_THE_API).stdout == "403"


@pytest.mark.not_on("gvisor", reason="it has no fence")
def test_sandbox_that_gets_no_worker_leaves_no_namespace_held(fresh_stockade, tmp_path):
    failing = """
        from stockade.model.errors import SandboxFailed
        from stockade.server.proxies.workers import Workers
        async def serve_listeners(*_):
            raise SandboxFailed("no worker")
        Workers.serve_listeners = serve_listeners
    """
    stockade = fresh_stockade(patched(tmp_path / "patch", failing))
    (workspace := tmp_path / "workspace").mkdir()

    assert "no worker" in stockade.sh("true", "--workspace", workspace).stderr
    listing = ["ls", "-l", f"/proc/{stockade.json('server', 'status')['pid']}/fd"]
    eventually(lambda: "mnt:[" not in subprocess.run(listing, capture_output=True, text=True, check=False).stdout)
