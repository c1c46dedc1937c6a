"""`--host-port` leads one port of the sandbox's localhost to the host's, and no other."""

import contextlib
import socket

import pytest

from lab.box import Box
from lab.listener import Listener

pytestmark = [pytest.mark.slow, pytest.mark.not_on("cluster", reason="a cluster refuses --host-port")]
# Prints what the server says first, and its answer.
TALK = """
import json, socket, sys
def talk(place):
    host, _, port = place.rpartition(":")
    try:
        with socket.create_connection((host, int(port)), timeout=30) as sock, sock.makefile("rw") as file:
            greeting = file.readline()
            print("ping", file=file, flush=True)
            return greeting + file.readline()
    except OSError:
        return ""
print(json.dumps([talk(each) for each in sys.argv[1:]]))
"""
SERVED = "hello\nping\n"


@contextlib.contextmanager
def service(host="127.0.0.1"):
    """On the lab's host. Like a database, it speaks first. Yields its port."""

    def serve(connection):
        connection.sendall(b"hello\n")
        connection.sendall(connection.recv(100))

    (sock := socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)).bind((host, 0))
    with contextlib.closing(Listener(sock, serve)):
        yield sock.getsockname()[1]


def test_the_named_ports_are_reached_in_both_families_and_recorded_and_no_other_is(stockade):
    with (
        service() as v4,
        service("::1") as v6,
        service() as other,
        Box(stockade, "--host-port", v4, "--host-port", v6, "--allow", "*") as box,
    ):
        named = [f"{host}:{port}" for port in (v4, v6) for host in ("localhost", "127.0.0.1", "::1")]
        assert box.python(TALK, *named, f"localhost:{other}", f"127.0.0.2:{v4}") == [SERVED] * 6 + ["", ""]
        allowed = box.records(kind="connect", verdict="allow", host="localhost")
        assert sorted(each["port"] for each in allowed) == sorted([v4, v6] * 3)
        assert {each["rule"] for each in allowed} == {f"--host-port localhost:{port}" for port in (v4, v6)}
        assert box.curl(f"--connect-to ::192.0.2.1: http://localhost:{other}/").stdout.startswith("Stockade denied")
        assert "cannot be exposed" in stockade("sandbox", "port", box.name, v4).stderr
