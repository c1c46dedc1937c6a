"""No secret is in a sandbox, a file, a log, a command line or a reply (invariant 7)."""

import base64
import contextlib
import re
import secrets
import sqlite3
import subprocess
from pathlib import Path

import pytest

import lab
from lab.box import Box
from lab.waiting import eventually
from stockade.server.store.key_files import KeyFiles
from stockade.server.store.keys import Keys

pytestmark = pytest.mark.slow


def state_files(stockade):
    """Without the sandboxes' disks, which are searched from inside."""
    files = (each for each in stockade.home.rglob("*") if each.is_file() and not each.is_symlink())
    return [each for each in files if each.suffix != ".ext4"]


def holding(files, *needles):
    found = []
    for file in files:
        with contextlib.suppress(OSError):
            data = file.read_bytes()
            found += [file for needle in needles if needle in data]
    return found


def test_secret_reaches_the_origin_and_shows_nowhere_else(fresh_stockade, internet, tmp_path):
    stockade, given, stored = fresh_stockade(), secrets.token_urlsafe(), secrets.token_urlsafe()
    (policy := tmp_path / "policy.yaml").write_text("rules:\n  - allow: api.example.com\n    credentials: [key]\n")
    settings = ["--env", "KEY", "--host", "api.example.com", "--query", "key"]
    stockade.ok("credential", "set", "key", *settings, input=stored, env={"TOKEN": given})  # It starts the server.
    box = Box(stockade, "--policy", policy, "--secret", "TOKEN@api.example.com", env={"TOKEN": given})
    calls = [f'curl -H "X-Api-Key: $TOKEN" {scheme}://api.example.com/?key=$KEY' for scheme in ("https", "http")]

    inside = box.sh("; ".join([*calls, "env", "cat /proc/[0-9]*/environ", "grep -r '' /etc/ssl /etc/host* /tmp ~"]))

    assert [(each.header("X-Api-Key"), each.target) for each in internet.requests] == [(given, f"/?key={stored}")]
    replies = [stockade.json("sandbox", "get", box.name), stockade.json("credential", "list"), stockade.audit()]
    shown = f"{inside.stdout}{inside.stderr}{replies}"
    assert [each for each in (given, stored, "PRIVATE KEY") if each in shown] == []
    values = (given.encode(), stored.encode())
    forms = [form for value in values for form in (value, value.hex().encode(), base64.b64encode(value))]
    processes = [*Path("/proc").glob("[0-9]*/cmdline"), *Path("/proc").glob("[0-9]*/environ")]
    assert holding(state_files(stockade) + processes, *forms) == []
    assert holding(state_files(stockade), b"PRIVATE KEY", b"PRIVATE KEY".hex().encode()) == []


def test_value_that_the_callers_shell_expanded_is_replaced_by_the_placeholder(stockade):
    value = secrets.token_urlsafe()
    options = ["--secret", "TOKEN@api.example.com", "-e", f"COPY={value}"]

    result = stockade.sh(f"echo $TOKEN $COPY x{value}", *options, env={"TOKEN": value})

    placeholder, *copies = result.stdout.split()
    assert copies == [placeholder, f"x{placeholder}"]
    assert "real value" in result.stderr
    assert value not in f"{result.stdout}{result.stderr}{stockade.audit()}"
    assert holding(state_files(stockade), value.encode()) == []


def test_ca_key_is_destroyed_when_the_sandbox_stops(stockade):
    def sealed_secrets():
        with contextlib.closing(sqlite3.connect(stockade.home / "stockade.db")) as database:
            query = "SELECT sealed, document FROM sandboxes WHERE name = ?"
            sealed, document = database.execute(query, [box.name]).fetchone()
        return sealed, Keys(KeyFiles(stockade.home).read()).open(sealed, document)

    with Box(stockade) as box:
        sealed, opened = sealed_secrets()
        assert b"ca-key" in opened
        assert holding(state_files(stockade), sealed[:64])

        stockade.ok("sandbox", "stop", box.name)

        assert b"ca-key" not in sealed_secrets()[1]
        eventually(lambda: not holding(state_files(stockade), sealed[:64]))


def test_traffic_is_parsed_by_processes_without_root(stockade, internet):
    with Box(stockade, "--allow", "www.example.com") as box:
        box.ok("curl -sf https://www.example.com/")
        to_origin = subprocess.check_output(["ss", "-tnpH", "dst", lab.ORIGIN_V4], text=True)
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in re.findall(r"pid=(\d+)", to_origin)]

    assert statuses
    for status in statuses:
        assert "0" not in re.search("Uid:(.*)", status)[1].split()
        assert "CapPrm:\t0000000000000000" in status
