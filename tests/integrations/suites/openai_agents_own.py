"""The protocol of the OpenAI Agents SDK's sandbox clients, for which it ships no suite."""

import asyncio
import contextlib
import io
import json
import tarfile
import urllib.request
from pathlib import Path

import pytest
from agents.editor import ApplyPatchOperation
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxPathGrant, User, errors
from agents.sandbox.entries import Dir, DockerVolumeMountStrategy, File, LocalDir, S3Mount
from agents.sandbox.manifest import Environment
from agents.sandbox.session import pty_types

from lab.sdk import output
from lab.waiting import eventually
from stockade import InvalidInput, Sandbox
from stockade.integrations.openai_agents import StockadeSandboxClient
from stockade.model import limits

pytestmark = pytest.mark.asyncio(loop_scope="module")


@contextlib.asynccontextmanager
async def started(client, making):
    """As the SDK's runner treats a session: at the end it is saved, shut down and deleted."""
    session = await making
    try:
        async with session:
            yield session
    finally:
        await client.delete(session)


def saved(client, session):
    """The session's state, after a journey as JSON."""
    return client.deserialize_session_state(json.loads(json.dumps(client.serialize_session_state(session.state))))


def box_of(session):
    return Sandbox.get(session.state.sandbox_id)


async def said(session, script):
    result = await session.exec(script)
    assert result.ok(), result.stderr
    return result.stdout.decode().strip()


async def until_it_ends(session, update):
    text = update.output
    while update.process_id is not None:
        update = await session.pty_write_stdin(session_id=update.process_id, chars="")
        text += update.output
    return update.exit_code, text.decode()


@pytest.fixture(scope="module")
async def session():
    client = StockadeSandboxClient(allow=["api.example.com"], ports=[8000])
    manifest = Manifest(
        root="/workspace/project",
        entries={"notes": Dir(children={"task.md": File(content=b"the task")})},
        environment=Environment(value={"STAGE": "test"}),
    )
    async with started(client, client.create(manifest=manifest)) as session:
        yield session


async def test_a_command_starts_in_the_root_with_the_manifests_files_and_variables(session):
    result = await session.exec("pwd; cat notes/task.md; printf $STAGE >&2; exit 7")
    assert (result.exit_code, result.stdout, result.stderr) == (7, b"/workspace/project\nthe task", b"test")


async def test_a_denial_is_explained_and_an_allowed_call_is_left_alone(session):
    allowed = await session.exec("curl -sS https://api.example.com/")
    assert (allowed.stdout, allowed.stderr) == (b"ok\n", b"")
    denial = "stockade: Denied by the sandbox: other.example.com (no-rule)"
    assert denial in (await session.exec("curl -sS https://other.example.com/")).stderr.decode()
    update = await session.pty_exec_start("seq 1000; curl -s https://other.example.com/", max_output_tokens=5)
    status, text = await until_it_ends(session, update)
    assert (status, denial in text, "500" in text.split()) == (6, True, False)


async def test_a_command_that_cannot_start_fails_and_raises_nothing(session):
    for command, status in {"absent-program": 127, "/etc/passwd": 126, "a\0b": 126}.items():
        assert (await session.exec(command, shell=False)).exit_code == status
        assert (await session.pty_exec_start(command, shell=False)).exit_code == status


async def test_a_command_is_bounded_in_time_and_output(session):
    with pytest.raises(errors.ExecTimeoutError):
        await session.exec("sleep 600", timeout=0.2)
    with pytest.raises(errors.ExecTransportError, match="printed over"):
        await session.exec("yes")
    status, text = await until_it_ends(session, await session.pty_exec_start("sleep 600", timeout=0.2))
    assert (status, "time-out" in text) == (124, True)


async def test_unread_output_keeps_its_two_ends(session):
    update = await session.pty_exec_start("printf start; head -c 5000000 /dev/zero; printf ended", yield_time_s=30)
    assert (update.output[:5], update.output[-5:]) == (b"start", b"ended")
    assert len(update.output) < limits.OPENAI_UNREAD_BYTES + 100


async def test_a_terminal_takes_input_between_turns(session):
    update = await session.pty_exec_start('test -t 0 && read name && echo "hello $name"', tty=True, yield_time_s=0)
    number = update.process_id
    status, text = await until_it_ends(session, await session.pty_write_stdin(session_id=number, chars="wörld\n"))
    assert (status, "hello wörld" in text) == (0, True)
    with pytest.raises(errors.PtySessionNotFoundError):
        await session.pty_write_stdin(session_id=number, chars="")


async def test_ctrl_c_interrupts_a_command_with_a_terminal(session):
    update = await session.pty_exec_start("exec sleep 650", tty=True, yield_time_s=0)
    await said(session, "until ps -eo args | grep -qx 'sleep 650'; do sleep 0.05; done")
    status, _ = await until_it_ends(session, await session.pty_write_stdin(session_id=update.process_id, chars="\x03"))
    assert status == 130


async def test_a_command_without_a_terminal_goes_on_and_takes_no_input(session):
    script = r"cat; printf '\303'; until [ -e /tmp/go ]; do sleep 0.05; done; printf '\266'"
    update = await session.pty_exec_start(script, yield_time_s=0)
    with pytest.raises(RuntimeError, match=r"^stdin is not available for this process$"):
        await session.pty_write_stdin(session_id=update.process_id, chars="text")
    await said(session, "touch /tmp/go")
    assert await until_it_ends(session, update) == (0, "ö")


async def test_commands_end_when_too_many_run_when_cancelled_and_with_the_session(session, monkeypatch):
    async def sleeping(*wanted):
        def found():
            return sorted(each for each in output(box, "ps -eo args").splitlines() if each.startswith("sleep 7"))

        await asyncio.to_thread(eventually, lambda: found() == [f"sleep {each}" for each in wanted])

    box = box_of(session)
    monkeypatch.setattr(pty_types, "PTY_PROCESSES_MAX", 2)
    monkeypatch.setattr(pty_types, "PTY_PROCESSES_PROTECTED_RECENT", 1)
    for seconds in (701, 702):
        await session.pty_exec_start(f"exec sleep {seconds}", yield_time_s=0)
    third = asyncio.create_task(session.pty_exec_start("exec sleep 703", yield_time_s=30))
    await sleeping(702, 703)
    assert third.cancel()
    await sleeping(702)
    await session.pty_terminate_all()
    await sleeping()


async def test_files_are_written_read_listed_and_removed(session):
    content = bytes(range(256)) * 5000
    await session.write(Path("new/data"), io.BytesIO(content))
    assert (await session.read(Path("new/data"))).read() == content
    assert await session.read_bounded(Path("new/data"), max_bytes=3) == content[:3]
    assert [(each.path, each.size) for each in await session.ls("new")] == [("/workspace/project/new/data", 1280000)]
    with pytest.raises(errors.WorkspaceArchiveReadError, match="Is a directory"):
        await session.read(Path("new"))
    with pytest.raises(errors.WorkspaceArchiveWriteError, match="Is a directory"):
        await session.write(Path("new"), io.BytesIO())
    with pytest.raises(errors.WorkspaceWriteTypeError):
        await session.write(Path("new/text"), io.StringIO("text"))
    await session.rm("new", recursive=True)
    for reading in (session.read(Path("new/data")), session.read_bounded(Path("new/data"), max_bytes=3)):
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await reading


async def test_a_patch_creates_changes_and_moves(session):
    await session.apply_patch(ApplyPatchOperation(type="create_file", path="a/one", diff="+old\n"))
    await session.apply_patch(
        ApplyPatchOperation(type="update_file", path="a/one", diff="@@\n-old\n+new\n", move_to="a/two")
    )
    assert await said(session, "ls a; cat a/two") == "two\nnew"


async def test_the_file_methods_stay_in_the_root(session):
    await said(session, "ln -s /etc/passwd link")
    for path in ("../other", "/etc/passwd", "link"):
        with pytest.raises(errors.InvalidManifestPathError):
            await session.read(Path(path))


async def test_there_is_one_user(session):
    assert (await session.exec("id -un", user=User(name="sandbox"))).stdout == b"sandbox\n"
    for refused in (session.exec("id", user="root"), session.read(Path("notes/task.md"), user="root")):
        with pytest.raises(InvalidInput, match="one user"):
            await refused


async def test_an_exposed_port_is_reached_and_no_other(session):
    await session.pty_exec_start("cd notes && exec python3 -m http.server -b 127.0.0.1 8000", yield_time_s=0)
    await said(session, "until curl -s --noproxy '*' http://127.0.0.1:8000/; do sleep 0.05; done")
    url = (await session.resolve_exposed_port(8000)).url_for("http")
    assert b"task.md" in urllib.request.build_opener(urllib.request.HTTPCookieProcessor()).open(url).read()
    with pytest.raises(errors.ExposedPortUnavailableError):
        await session.resolve_exposed_port(8001)
    await session.pty_terminate_all()


async def test_a_damaged_snapshot_is_refused(session):
    with pytest.raises(errors.WorkspaceArchiveWriteError, match="could not be unpacked"):
        await session.hydrate_workspace(io.BytesIO(b"no archive" * 200_000))


async def test_a_resume_in_a_new_sandbox_has_the_snapshots_files_and_the_clients_options(tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/run").write_text("echo ran")
    (tmp_path / "tools/run").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    client = StockadeSandboxClient(allow=["api.example.com"], secrets={"TOKEN@api.example.com": "the-real-token"})
    entries = {"tools": LocalDir(src=Path("tools")), "passing": File(content=b"fresh", ephemeral=True)}
    making = client.create(manifest=Manifest(entries=entries), snapshot=LocalSnapshotSpec(base_path=tmp_path / "saved"))
    async with started(client, making) as first:
        await said(first, "head -c 3000000 /dev/urandom >big; ln big same; ln -s /bin/sh shell; echo used >passing")
        digest = await said(first, "cksum same")
    assert not await first.running()
    with pytest.raises(errors.ExecTransportError, match="deleted"):
        await first.exec("true")
    assert "the-real-token" not in json.dumps(client.serialize_session_state(first.state))
    with tarfile.open(*(tmp_path / "saved").iterdir()) as archive:
        assert sorted(archive.getnames()) == [".", "./big", "./same", "./shell", "./tools", "./tools/run"]

    async with started(client, client.resume(saved(client, first))) as second:
        assert second.state.sandbox_id != first.state.sandbox_id
        found = await said(
            second, "cksum same; tools/run; readlink shell; curl -s https://api.example.com/; cat passing"
        )
        assert found == f"{digest}\nran\n/bin/sh\nok\nfresh"


async def test_a_resume_finds_a_live_sandbox_and_starts_a_stopped_one():
    client = StockadeSandboxClient(max_snapshot=100_000)
    async with started(client, client.create(manifest=Manifest(entries={"file": File(content=b"first")}))) as first:
        await said(first, "echo changed >file")
        async with await client.resume(saved(client, first)) as live:
            assert await said(live, "cat file; head -c 200000 /dev/zero >big") == "changed"
            with pytest.raises(errors.WorkspaceArchiveReadError, match="raise max_snapshot"):
                await live.persist_workspace()
        assert box_of(first).info()["state"] == "stopped"
        async with await client.resume(saved(client, first)) as restarted:
            assert (restarted.state.sandbox_id, await said(restarted, "cat file")) == (first.state.sandbox_id, "first")


async def test_a_resume_leaves_the_users_own_folder_alone(tmp_path, session):
    (project := tmp_path / "project").mkdir()
    client = StockadeSandboxClient(workspace=project)
    async with started(client, client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path / "saved"))) as first:
        await said(first, "echo agent >file")
    assert (project / "file").read_text() == "agent\n"
    for name in ("file", "later"):
        (project / name).write_text("user\n")

    async with started(client, client.resume(saved(client, first))) as second:
        assert await said(second, "cat file later") == "user\nuser"
        with await session.persist_workspace() as foreign, pytest.raises(errors.SandboxError, match="would overwrite"):
            await second.hydrate_workspace(foreign)
    assert {each.name: each.read_text() for each in project.iterdir()} == {"file": "user\n", "later": "user\n"}


async def test_a_resume_leaves_a_volume_in_the_root_alone(tmp_path):
    client = StockadeSandboxClient(volumes=["openai-agents:/workspace/data"])
    snapshot = LocalSnapshotSpec(base_path=tmp_path)
    await (first := await client.create(snapshot=snapshot)).start()
    await said(first, "echo own >file && echo old >data/file")
    await first.stop()
    await said(first, "echo drifted >file && echo new >data/file")
    async with started(client, client.resume(saved(client, first))) as second:
        assert await said(second, "cat file data/file") == "own\nnew"


@pytest.mark.parametrize(
    ("manifest", "fix"),
    [
        (Manifest(users=[User(name="other")]), "drop run_as"),
        (Manifest(extra_path_grants=(SandboxPathGrant(path="/data", host_path="/opt"),)), "mounts="),
        (
            Manifest(entries={"s3": S3Mount(bucket="b", mount_strategy=DockerVolumeMountStrategy(driver="rclone"))}),
            "volumes=",
        ),
    ],
)
async def test_what_a_sandbox_cannot_do_is_refused_before_one_is_made(manifest, fix):
    with pytest.raises(InvalidInput, match=fix):
        await StockadeSandboxClient(labels={"test": "refused"}).create(manifest=manifest)
    assert Sandbox.list({"test": "refused"}) == []
