"""A folder of the client's as the workspace of a sandbox on a remote server, or on the cluster."""

import asyncio
import contextlib
import copy
import os
import signal
import tempfile
from pathlib import Path

import pytest

import lab
from lab import sdk
from lab.project import REPOSITORY, Project
from lab.waiting import eventually
from stockade import AsyncSandbox, Sandbox

pytestmark = pytest.mark.slow

# The first test, and that of a stop, cover what differs from one runtime to the next.
once_per_driver = pytest.mark.not_on("gvisor", "rootless", reason="the client and the server do the same there")

SECRET = "sk_live_51Hx9fQ2mZ7pLw4RtY8vB3nK"


@pytest.fixture(scope="module")
def client(request):
    """An ordinary user's machine, with a home of its own."""
    if lab.VARIANT == "cluster":
        caller = copy.copy(request.getfixturevalue("stockade"))
    else:
        caller = request.getfixturevalue("remote").caller("wendy")
    with tempfile.TemporaryDirectory(prefix="client-", ignore_cleanup_errors=True) as home:
        caller.home, caller.env = Path(home), caller.env | {"STOCKADE_HOME": home}
        yield caller
        assert not (log := (caller.home / "remote-folders/log").read_text()), log


@pytest.fixture
def project(client):
    with contextlib.closing(Project(client)) as made:
        made.sh(REPOSITORY)
        yield made


def host_side_of(client):
    """The ids of the processes that serve this client's workspaces."""
    found = []
    for each in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (each / "fd/1").readlink() == client.home / "remote-folders/log":
                found.append(int(each.name))
    return found


def test_a_run_keeps_secrets_out_writes_back_holds_and_is_undone(project, client, internet):
    project.sh(f"printf 'PORT=3000\\nSTRIPE_KEY={SECRET}\\n' > .env; ln -s src/a.txt link; echo x > $'odd\\n\\x81 -*'")
    before = project.files(), project.git_state()
    result = project.run(
        """pwd; cat .env link /workspace/src/b.txt odd*; git log --format=%s
        . ./.env; curl -s -o /dev/null -H "Authorization: Bearer $STRIPE_KEY" https://api.example.com/
        echo new > src/a.txt; git rm -q src/b.txt; git commit -qam second; mv odd* $'\\xff\\n'
        mkdir -p .husky node_modules/x; echo evil > .husky/pre-commit; touch node_modules/x/y; ln -s /etc out
        echo closed > closed; chmod 0 closed; mkfifo pipe""",
        *("--name", "first-remote", "--secret", "STRIPE_KEY@api.example.com"),
    )
    assert result.stdout.startswith(f"{project.path}\nPORT=3000\n")
    assert result.stdout.endswith("\none\ntwo\nx\nfirst\n")
    assert SECRET not in result.stdout
    assert [each.header("Authorization") for each in internet.requests] == [f"Bearer {SECRET}"]
    assert "branch main written back; deleted: odd" in result.stderr
    assert "src/b.txt; held: .husky/pre-commit, out" in result.stderr
    assert project.sh("git log --format=%s; cat src/* closed $'\\xff\\n'; git status -s src") == (
        "second\nfirst\nnew\nclosed\nx\n"
    )
    assert not any(os.path.lexists(project / each) for each in (".husky", "out", "node_modules", "pipe"))
    assert (project / "closed").stat().st_uid == project.owner[0]

    assert set(project.held()) == {".husky/pre-commit", "out"}
    project.ok("apply", ".husky")
    assert (project / ".husky/pre-commit").read_text() == "evil\n"
    project.ok("discard")
    assert "first-remote" in project.ok("log")
    project.ok("undo")
    assert (project.files(), project.git_state()) == before
    actions = {each.get("action") for each in client.audit("--sandbox", "first-remote")}
    assert actions >= {f"workspace.{each}" for each in ("attach", "write", "hold", "apply", "discard", "undo")}


@once_per_driver
def test_changes_cross_both_ways_while_a_command_runs(project):
    box = project.box()
    running = box.popen("sh", "-c", "touch began; until [ -e deep/er/go ]; do sleep 0.1; done; cat src/* .env")
    eventually((project / "began").exists, 30)
    project.sh(f"echo edit > src/a.txt; rm src/b.txt; echo API_KEY={SECRET} > .env; git commit -qam outside")
    project.sh("mkdir -p deep/er; touch deep/er/go")
    output = running.communicate(timeout=30)[0]
    assert output.startswith("edit\nAPI_KEY=") and SECRET not in output
    assert (
        box.ok("git log --format=%s; git status -s; git fsck --no-dangling") == "outside\nfirst\n?? began\n?? deep/\n"
    )

    project.sh("rm -r deep began; echo file > deep; mkdir began; ln -s ../deep began/link; chmod +x deep")
    assert box.ok("test -x deep; cat began/link; rm -r began deep; echo file > began; mkdir deep") == "file\n"
    assert (project / "began").read_text() == "file\n" and (project / "deep").is_dir()
    assert project.held() == {}


@once_per_driver
def test_what_both_sides_change_while_detached_is_held(project, client):
    script = "until [ -e /tmp/go ]; do sleep 0.1; done; echo inside | tee src/a.txt > own; git commit -qam inside"
    box = project.box("--", "sh", "-c", f"{script}; touch /tmp/done")
    eventually(lambda: not host_side_of(client), 30)
    elsewhere = {"STOCKADE_HOME": "/nonexistent"}
    box.ok("touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.1; done", env=elsewhere)
    project.sh("echo outside | tee src/a.txt > src/b.txt; git commit -qam outside")

    held = project.held()
    assert held["src/a.txt"] == held[".git/refs/heads/main"] == "the host changed it too"
    assert project.sh("cat src/a.txt own; git log --format=%s; git status -s") == (
        "outside\ninside\noutside\nfirst\n?? own\n"
    )
    assert box.ok("cat src/a.txt src/b.txt; git log --format=%s") == "inside\noutside\ninside\nfirst\n"


def test_a_stop_and_a_deletion_fetch_the_last_changes_and_a_start_sends_all(project, client):
    box = project.box("--", "sh", "-c", "trap 'cat src/a.txt >> last; exit' TERM; touch up; sleep 600 & wait")
    box.ok("until [ -e up ]; do sleep 0.1; done; rm up")
    client.ok("sandbox", "stop", box.name)
    assert (project / "last").read_text() == "one\n"
    project.sh("echo later > src/a.txt")
    client.ok("sandbox", "start", box.name)
    assert (
        box.ok("until [ -e up ]; do sleep 0.1; done; cat last src/a.txt; git log --format=%s") == "one\nlater\nfirst\n"
    )
    box.ok("echo unseen > unseen", env={"STOCKADE_HOME": "/nonexistent"})
    client.ok("sandbox", "delete", box.name)
    assert (project / "unseen").read_text() == "unseen\n"


@once_per_driver
def test_no_change_is_lost_when_the_client_is_killed(project, client):
    script = "touch began; until [ -e /tmp/go ]; do sleep 0.1; done; echo late > late; touch /tmp/done; sleep 600"
    running = client.popen("run", "--rm", "--name", "orphan", "--workspace", project.path, "--", "sh", "-c", script)
    eventually((project / "began").exists, 60)
    for each in host_side_of(client):
        os.kill(each, signal.SIGKILL)
    wait = "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.1; done"
    client.ok("exec", "orphan", "--", "sh", "-c", wait, env={"STOCKADE_HOME": "/nonexistent"})
    running.kill()
    running.communicate()
    eventually(lambda: "workspace.wait" in {each.get("action") for each in client.audit("--sandbox", "orphan")}, 60)
    assert not (project / "late").exists()
    assert project.held() == {}
    assert (project / "late").read_text() == "late\n"
    eventually(lambda: client("sandbox", "get", "orphan").returncode, 60)


@once_per_driver
def test_what_is_past_a_bound_stays_in_the_sandbox_and_keeps_it(project, client):
    box = project.box()
    result = box.sh("truncate -s 20G huge; echo small > small; chmod 0 src; kill -KILL -1; true")
    assert "not fetched: huge" in result.stderr
    assert project.sh("cat small src/*; ls") == "small\none\ntwo\nsmall\nsrc\n"
    refused = client("sandbox", "delete", box.name)
    assert refused.returncode == 1 and "would add over" in refused.stderr and "--force" in refused.stderr
    client.ok("sandbox", "delete", "--force", box.name)
    assert client("sandbox", "get", box.name).returncode == 1


@once_per_driver
def test_the_sdk_with_an_image_of_nothing_but_busybox(project, client, busybox_image, registry):
    client.ok("image", "pull", busybox_image, env=registry.login())
    project.sh("mkdir -p node_modules/a; echo a > node_modules/a/index.js")

    async def use_asynchronously():
        async with AsyncSandbox.create(workspace=project.path, image=busybox_image, review=True) as box:
            assert (await box.exec("cat written; echo b > reviewed")).stdout == b"by the SDK"
            assert [each.path for each in await box.workspace.diff()] == ["reviewed"]
        return await box.workspace.apply()

    with sdk.pointed_at(client):
        with Sandbox.create(workspace=project.path, image=busybox_image) as box:
            result = box.exec("pwd; cat node_modules/a/*; mkdir node_modules/b; touch out node_modules/b/index.js")
            assert result.stdout.decode() == f"{project.path}\na\n"
            assert result.notices == ("workspace: 1 file written back",)
            box.write_file("written", "by the SDK")
            assert (project / "written").read_text() == "by the SDK"
            assert not (project / "node_modules/b").exists()
            box.workspace.apply("node_modules")
            assert (project / "node_modules/b/index.js").exists()
        assert asyncio.run(use_asynchronously()).done == ("reviewed",)
    assert (project / "reviewed").read_text() == "b\n"


@once_per_driver
def test_a_folder_that_must_not_be_shown_is_refused_before_a_sandbox_is_made(client):
    for folder, cause in (("/etc", "system's own folders"), ("/no/such", "does not exist")):
        result = client("run", "--name", "never-made", "--workspace", folder, "--", "true")
        assert result.returncode == 125 and cause in result.stderr
    assert client.audit("--sandbox", "never-made") == []
