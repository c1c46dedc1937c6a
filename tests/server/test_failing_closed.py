"""No agent runs without the lockdown (invariant 1), and nothing leaves without the proxy or the trail (invariant 2)."""

import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import lab
from lab.box import Box
from lab.filling import fill_for_good
from lab.waiting import eventually
from stockade.drivers.local import programs
from stockade.model.errors import SandboxFailed

FETCH = "--max-time 10 -f https://www.example.com/"


@pytest.mark.slow
def test_sandbox_fails_with_the_cause_when_a_step_of_the_lockdown_fails(fresh_stockade, tmp_path):
    shims, workspace = tmp_path / "shims", tmp_path / "workspace"
    shims.mkdir()
    workspace.mkdir()
    stockade = fresh_stockade(PATH=f"{shims}:{os.environ['PATH']}")
    for program, said, cause in (
        ("nft", "Error: Could not process rule: Operation not supported", "kernel lacks nf_tables"),
        ("nft", "Error: out of luck", "nft said: Error: out of luck"),
        ("nft", "", "nft failed"),
        ("ip", "no such device", "ip failed: no such device"),
        ("mkfs.ext4", "no room", "no room"),
        ("runc", "", "runc failed"),
    ):
        (shim := shims / program).write_text(f"#!/bin/sh\necho '{said}' >&2; exit 1\n")
        shim.chmod(0o755)

        result = stockade.sh("touch ran", "--workspace", workspace)

        assert (result.returncode, list(workspace.iterdir())) == (125, [])
        assert cause in result.stderr
        shim.unlink()
    assert stockade.json("sandbox", "list") == []
    assert stockade.sh("touch ran", "--workspace", workspace).returncode == 0
    assert (workspace / "ran").exists()


def test_missing_program_is_named_with_the_command_that_installs_it(monkeypatch):
    programs.require(programs.REQUIRED)
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, path: None if name in ("nft", "runc") else which(name, path=path))

    with pytest.raises(SandboxFailed, match=r"lacks runc, nft.*apt-get install runc nftables"):
        programs.require(programs.REQUIRED)


@pytest.mark.slow
def test_with_the_rules_gone_there_is_still_no_way_out(stockade, internet):
    with Box(stockade, "--allow", "www.example.com") as box:
        assert box.curl(FETCH).stdout == "ok\n"
        network = box.ok("readlink /proc/self/ns/net").strip()
        search = ["find", *Path("/proc").glob("[0-9]*/ns"), "-name", "net", "-lname", network.replace("[", r"\[")]
        [link, *_] = subprocess.run(search, capture_output=True, check=False).stdout.split()  # Processes come and go.
        subprocess.run(["nsenter", b"--net=" + link, "nft", "delete", "table", "inet", "stockade"], check=True)
        internet.clear()

        result = box.curl(f"--max-time 1 http://{lab.ORIGIN_V4}/")

    assert result.returncode != 0
    assert internet.connections == []


@pytest.mark.slow
def test_nothing_leaves_while_the_server_is_down(fresh_stockade, internet, tmp_path):
    stockade = fresh_stockade()
    script = f"until test -e go; do sleep 0.05; done; curl {FETCH}; curl -m 1 {lab.ORIGIN_V4}; touch tried; sleep 600"
    box = Box(stockade, "--allow", "www.example.com", "--workspace", tmp_path, "--", "sh", "-c", script)

    stockade.ok("server", "stop")
    (copy,) = stockade.home.glob("folders/*/state/runs/*/copy/files")  # Nothing crosses without the server.
    (copy / "go").touch()
    eventually((copy / "tried").exists)

    assert internet.resolver.queries == internet.connections == []
    assert box.curl(FETCH).stdout == "ok\n"


@pytest.fixture
def small_disk(internet, tmp_path):
    """An install whose home can be filled."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "small", tmp_path], check=True)
    try:
        with lab.Stockade(internet.ca_file, home=tmp_path / "home") as stockade:
            yield stockade
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.slow
def test_no_request_or_credential_leaves_unrecorded_when_the_disk_is_full(small_disk, internet):
    stockade = small_disk
    box = Box(stockade, "--secret", "TOKEN@www.example.com", env={"TOKEN": "real-value"})
    fetch = "curl -s -H \"Authorization: Bearer $TOKEN\" 'https://www.example.com/[1-100]' >/dev/null"
    with box.popen("sh", "-c", f"{fetch}; echo ready; read line; {fetch}", stdin=subprocess.PIPE) as command:
        assert command.stdout.readline() == "ready\n"
        fill_for_good(stockade)
        said = command.communicate("\n", timeout=60)[1]

    assert "egress has stopped" in said
    assert 100 <= len(internet.requests) < 200  # The spool's last block had some room.
    (stockade.home / "filler").unlink()
    assert box.curl(FETCH).stdout == "ok\n"
    recorded = Counter(each["path"] for each in box.records(kind="http", verdict="allow"))
    assert Counter(each.path for each in internet.requests) <= recorded
    stockade.ok("audit", "verify")
