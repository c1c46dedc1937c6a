"""A worker holds the secrets of its own sandboxes only, and one that hangs holds up no other's."""

import base64
import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import lab
from lab.box import Box
from lab.patching import patched
from lab.waiting import eventually

pytestmark = pytest.mark.slow

# Two workers on any machine, and a stopped one is never replaced: a call that waited for it would not end.
TWO_WORKERS = """
import os
from stockade.model import limits
os.sched_getaffinity = lambda _: {0, 1}
limits.WORKER_SECONDS = 3600
"""
CALL = '-f -H "Authorization: Bearer $TOKEN" https://api.example.com/'


def workers(install):
    return install.json("server", "status")["workers"]


def worker_of(box):
    """The one that holds the listeners inside the sandbox."""
    inside = {f"socket:[{line.split()[9]}]" for line in box.ok("tail -n +2 /proc/net/tcp").splitlines()}

    def holds(pid):
        return inside & {os.path.basename(os.path.realpath(each)) for each in Path(f"/proc/{pid}/fd").iterdir()}

    [pid] = filter(holds, workers(box.stockade))
    return pid


def memory_of(pid):
    pieces = []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(each, 16) for each in span.split("-"))
            if rights.startswith("rw"):
                with contextlib.suppress(OSError):  # It was unmapped meanwhile.
                    pieces.append(os.pread(memory.fileno(), end - start, start))
    return b"".join(pieces)


def holders(install, *values):
    """For each value, the workers that have it in their memory."""
    memories = {pid: memory_of(pid) for pid in workers(install)}
    return [{pid for pid, memory in memories.items() if value.encode() in memory} for value in values]


def through_proxy(box):
    login = f"Authorization: Bearer {box.placeholder}"
    argv = ["curl", "-fsk", "-m", "60", "-x", box.proxy.geturl(), "-H", login, "https://api.example.com/"]
    return subprocess.check_output(argv, text=True)


@pytest.fixture
def pair(fresh_stockade, tmp_path):
    """Two sandboxes on two workers, each with a secret of its own."""
    install = fresh_stockade(patched(tmp_path / "patch", TWO_WORKERS))

    def make():
        box = Box(install, "--secret", "TOKEN@api.example.com", env={"TOKEN": (secret := secrets.token_urlsafe())})
        box.secret, box.placeholder, box.worker = secret, box.ok("echo $TOKEN").strip(), worker_of(box)
        box.proxy = urlsplit(install.ok("sandbox", "proxy-url", box.name).strip())
        return box

    first = make()
    return first, eventually(lambda: (box := make()).worker != first.worker and box)


def test_a_secret_is_in_the_memory_of_its_own_worker_alone(pair, internet):
    one, other = pair
    for box in pair:
        assert (box.curl(CALL).stdout, through_proxy(box)) == ("ok\n", "ok\n")
    sent = [each.header("Authorization").split()[1] for each in internet.requests]
    assert sent == [one.secret, one.secret, other.secret, other.secret]

    [router] = set(workers(one.stockade)) - {one.worker, other.worker}
    assert holders(one.stockade, one.secret, other.secret) == [{one.worker}, {other.worker}]
    for box in pair:
        assert holders(box.stockade, box.proxy.password)[0] - {router} == {box.worker}


def test_a_refresh_token_reaches_no_worker_that_serves_a_sandbox(pair, internet, tmp_path):
    install, refresh, access = pair[0].stockade, secrets.token_urlsafe(), secrets.token_urlsafe()
    answer = json.dumps({"access_token": access, "expires_in": 3600}).encode()
    internet.route("/token", lambda _, sock: sock.sendall(lab.response(answer)))
    oauth = ["--oauth", "refresh-token", "--token-url", "https://login.example.com/token", "--client-id", "client"]
    install.ok("credential", "set", "brief", "--env", "TOKEN", "--host", "api.example.com", *oauth, input=refresh)
    (policy := tmp_path / "policy.yaml").write_text("rules: [{allow: api.example.com, credentials: [brief]}]")
    box = Box(install, "--policy", policy)

    assert box.curl(CALL).stdout == "ok\n"

    assert internet.requests[-1].header("Authorization") == f"Bearer {access}"
    serving = {each.worker for each in pair}
    with_refresh, with_access = holders(install, refresh, access)
    assert (with_refresh & serving, with_access & serving) == (set(), {worker_of(box)})


def test_a_stopped_worker_holds_up_only_its_own_sandboxes(pair):
    for stopped, running in (pair, pair[::-1]):
        os.kill(stopped.worker, signal.SIGSTOP)
        try:
            with stopped.popen("true") as held, socket.create_connection(("127.0.0.1", stopped.proxy.port)) as caller:
                try:
                    login = base64.b64encode(f"{stopped.proxy.username}:{stopped.proxy.password}".encode())
                    head = b"CONNECT api.example.com:443 HTTP/1.1\r\nHost: api.example.com:443\r\n"
                    caller.sendall(head + b"Proxy-Authorization: Basic " + login + b"\r\n\r\n")

                    assert running.curl(CALL).stdout == through_proxy(running) == "ok\n"
                    assert "--allow other.example.com" in running.curl("https://other.example.com/").stderr
                    running.stockade.ok("sandbox", "update", running.name, "--allow", "www.example.com")
                    assert held.poll() is None
                finally:
                    os.kill(stopped.worker, signal.SIGCONT)
                assert held.wait(60) == 0
                assert caller.recv(4096).startswith(b"HTTP/1.1 200")
        finally:
            os.kill(stopped.worker, signal.SIGCONT)


def test_the_forward_proxy_outlives_its_router_and_takes_a_burst(pair):
    box = pair[0]
    assert through_proxy(box) == "ok\n"
    [router] = set(workers(box.stockade)) - {each.worker for each in pair}
    os.kill(router, signal.SIGKILL)
    login = base64.b64encode(f"{box.proxy.username}:{box.proxy.password}".encode())
    connect = (
        b"CONNECT api.example.com:80 HTTP/1.1\r\nHost: api.example.com:80\r\nProxy-Authorization: Basic %b\r\n\r\n"
    )
    request = b"GET / HTTP/1.1\r\nHost: api.example.com\r\nConnection: close\r\n\r\n"

    with contextlib.ExitStack() as stack:
        callers = []
        for number in range(600):  # More than may be there with no credential.
            callers.append(stack.enter_context(socket.create_connection(("127.0.0.1", box.proxy.port), 60)))
            callers[-1].sendall(connect % login + (b"" if number else request))  # The first does not wait for the 200.
        assert callers[0].makefile("rb").read().endswith(b"\r\n\r\nok\n")
        assert {each.recv(12) for each in callers[1:]} == {b"HTTP/1.1 200"}
