"""Who gets into the console, and what they can do there."""

import contextlib
import os
import signal
import socket
import tempfile
from pathlib import Path

import pytest

from lab.console_client import Visitor
from lab.project import REPOSITORY, Project
from lab.waiting import eventually
from stockade.model import limits

OVERVIEW = "/v1/console/overview"


@pytest.fixture(scope="module")
def local(remote):
    return Visitor(remote).log_in()


@pytest.mark.slow
def test_session_has_its_callers_role(alice, bob, auditor, alices_box):
    alices_box.exec("dig +short alices.example.net")
    visitors = [Visitor(each).log_in() for each in (alice, auditor, bob)]
    for route in ("overview", "records", f"records?sandbox={alices_box.name}", "hosts"):
        assert ["alice" in str(each.get(f"console/{route}")) for each in visitors] == [True, True, False], route
    assert [each.ask("GET", f"/v1/sandboxes/{alices_box.id}/usage")[0] for each in visitors] == [200, 200, 404]
    assert [each.ask("POST", "/v1/halt")[0] for each in visitors] == [403] * 3
    logins = visitors[1].get("console/records?text=console.login")["records"]
    assert [each["actor"] for each in logins[:3]] == ["bob", "inspector", "alice"]


@pytest.fixture
def project(remote):
    with contextlib.closing(Project(remote)) as made:
        yield made


def look(visitor, box):
    """The digest of each held path."""
    return {each["path"]: each["digest"] for each in visitor.get(f"workspaces/held?sandbox={box.name}")["changes"]}


def act(visitor, action, box, **shown):
    return visitor.ask("POST", f"/v1/workspaces/{action}", {"sandbox": box.name, **shown})


@pytest.mark.slow
def test_only_an_admin_sees_or_changes_a_workspace(project, admin, alice, auditor):
    (box := project.box()).ok("echo planted > .envrc")
    allowed, *others = (Visitor(each).log_in() for each in (admin, alice, auditor))
    shown = {"digests": list(look(allowed, box).values()), "undone": False}
    routes = ["console/workspaces", *(f"workspaces/{each}?sandbox={box.name}" for each in ("held", "log"))]

    for visitor, status in (*((each, 403) for each in others), (allowed, 200)):
        assert not (project / ".envrc").exists()
        assert [visitor.ask("GET", f"/v1/{each}")[0] for each in routes] == [status] * 3
        assert act(visitor, "apply", box, **shown)[0] == status
    assert (project / ".envrc").exists()
    assert {act(visitor, action, box, **shown)[0] for visitor in others for action in ("discard", "undo")} == {403}


@pytest.mark.slow
def test_the_console_acts_only_on_what_it_was_shown(project, local):
    (box := project.box()).ok("echo one > .envrc; echo one > .npmrc; echo one > plain; truncate -s 100G huge")
    box.ok("mkdir node_modules; echo code > node_modules/index.js")
    first = look(local, box)
    assert [act(local, action, box)[0] for action in ("apply", "discard", "undo")] == [400] * 3
    assert act(local, "apply", box, digests=[], paths=["node_modules"])[0] == 404
    unread = act(local, "apply", box, digests=[first["huge"]], paths=["huge"])[1]
    assert "cannot be shown" in unread["kept"][0]["reason"]

    project.sh("echo mine > .npmrc")
    stale = [first[".envrc"], first[".npmrc"]]
    assert [act(local, action, box, digests=stale)[0] for action in ("apply", "discard")] == [409] * 2
    conflict = [look(local, box)[".npmrc"]]
    assert "apply it by itself" in act(local, "apply", box, digests=conflict)[1]["kept"][0]["reason"]
    assert project.sh("ls -A; cat .npmrc") == ".npmrc\nplain\nmine\n"
    assert act(local, "apply", box, digests=conflict, paths=[".npmrc"])[1]["done"] == [".npmrc"]

    assert [act(local, "undo", box, undone=False)[0] for _ in range(2)] == [200, 409]
    assert project.sh("ls -A; cat .npmrc") == ".npmrc\nmine\n"


@pytest.mark.slow
def test_a_held_commit_is_applied_by_its_digests(project, local):
    project.sh(REPOSITORY)
    (box := project.box()).ok("mkdir .husky; echo true > .husky/pre-push; git add .; git commit -qm planted")
    shown = look(local, box)
    assert (".git/refs/heads/main" in shown, project.sh("git log --format=%s")) == (True, "first\n")

    assert act(local, "apply", box, digests=list(shown.values()))[1]["kept"] == []
    assert (project.sh("git log --format=%s; git status --short"), look(local, box)) == ("planted\nfirst\n", {})


@pytest.mark.slow
def test_a_look_in_the_console_does_not_pass_for_the_commands_diff(project, local):
    (box := project.box()).ok("echo harmless > .envrc")
    project.ok("diff")
    box.ok("echo swapped > .envrc")
    assert list(look(local, box)) == [".envrc"]

    assert "changed since you saw it" in project.command("apply").stderr
    project.ok("diff")
    project.ok("apply")


def test_allowing_a_call_shows_no_way_into_the_sandbox(remote, local):
    name = remote.ok("sandbox", "create", "--port", "8000").strip()
    status, view = local.ask("POST", f"/v1/sandboxes/{name}/allow", {"host": "api.example.com"})
    assert (status, view["ports"]) == (200, [{"port": 8000, "url": None}])
    assert remote.json("sandbox", "get", name)["ports"][0]["url"]
    remote.ok("sandbox", "delete", name)


def test_session_is_good_for_the_console_alone(local, admin, alices_box):
    box = f"/v1/sandboxes/{alices_box.id}"
    for visitor in (local, Visitor(admin).log_in()):
        assert visitor.ask("GET", f"{box}/usage")[0] == 200
        for target in (box, f"{box}/proxy-url", f"{box}/file?path=/usage", "/v1/tokens", f"{OVERVIEW}/../../tokens"):
            assert visitor.ask("GET", target)[0] == 403, target
        for target in ("/v1/sandboxes", "/v1/tokens", "/v1/console/links", "/v1/server/stop"):
            assert visitor.ask("POST", target)[0] == 403, target
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec_WebSocket_Version": "13"}
        assert visitor.ask("GET", f"{box}/exec", **upgrade, Sec_WebSocket_Key="c3RvY2thZGUgY2xpZW50IQ==")[0] == 403


@pytest.mark.slow
def test_session_works_at_its_own_listener_and_ends_with_its_token(remote, local):
    carol = remote.caller("carol")
    visitor, unused = Visitor(carol).log_in(), Visitor(carol)
    for at, bearer in ((local, visitor.bearer), (local, carol.token), (visitor, local.bearer)):
        assert [at.ask("GET", OVERVIEW, Authorization=f"Bearer {each}")[0] for each in (at.bearer, bearer)] == [
            200,
            401,
        ]
    remote.ok("token", "revoke", carol.token_id)
    assert (visitor.ask("GET", OVERVIEW)[0], unused.ask("POST", "/console/session")[0]) == (401, 401)


def test_only_the_consoles_own_files_are_served(local):
    assert (local.ask("GET", "/")[0], local.headers["Location"]) == (307, "/console/")
    assert local.ask("GET", "/console/main.js", Host="localhost:8000")[0] == 200
    for target in ("../door.py", "%2e%2e/door.py", "/etc/passwd", "%00"):
        assert local.ask("GET", f"/console/{target}")[0] == 404
    for host in ("", "localhost.example.net", "127.0.0.1.example.net", "localhost@example.net", "[::1"):
        assert local.ask("GET", "/console/main.js", Host=host)[0] == 403


@pytest.mark.parametrize("query", ["since=soon", "before=-1", f"after={2**63}", "show=some", "text=%00", "verdict=no"])
def test_misshapen_query_gets_a_plain_error(local, query):
    assert local.ask("GET", f"/v1/console/records?{query}")[1]["code"] == "invalid-input"


def test_strangers_on_loopback_are_bounded(local):
    address = local.url.hostname, local.url.port
    with contextlib.ExitStack() as stack:
        crowd = [
            stack.enter_context(socket.create_connection(address, 30)) for _ in range(limits.CONSOLE_CONNECTIONS + 1)
        ]
        with contextlib.suppress(ConnectionError):
            assert crowd[-1].recv(1) == b""
        crowd[0].sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert crowd[0].recv(12) == b"HTTP/1.1 307"
        with contextlib.suppress(ConnectionError):
            crowd[1].sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nLong: " + b"x" * limits.HEAD_BYTES + b"\r\n\r\n")
            assert crowd[1].recv(1) == b""

    def answers():
        with contextlib.suppress(ConnectionError):
            return local.ask("GET", OVERVIEW)[0] == 200

    eventually(answers)


def test_browser_runs_as_the_user_behind_sudo_and_its_command_line_holds_no_link(admin):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        (browser := folder / "browser").write_text(
            f'#!/bin/sh\ncd {folder}; cp "$1" page; env >env; cat /proc/[0-9]*/cmdline >commands\n'
            'echo $(id -u) $(stat -c %a "${1%/*}") $(cut -d" " -f5 /proc/$$/stat) >draft; mv draft facts\n'
        )
        browser.chmod(0o755)
        link = admin.ok("console", env={"BROWSER": browser, "SUDO_UID": "65534", "TMPDIR": folder}).strip()
        uid, mode, group = eventually(lambda: (folder / "facts").exists() and (folder / "facts").read_text()).split()
        os.killpg(int(group), signal.SIGKILL)  # What would remove the page two minutes later.

        assert (uid, mode, link in (folder / "page").read_text()) == ("65534", "700", True)
        assert link.partition("#")[2].encode() not in (folder / "commands").read_bytes()
        assert admin.token not in (folder / "env").read_text()
