"""Snapshots and forks, through the command and the SDK."""

import asyncio
import contextlib
import os

import pytest

import lab
from lab import sdk
from lab.project import REPOSITORY, Project
from lab.sdk import output
from stockade import AsyncSandbox, Conflict, NotFound

pytestmark = pytest.mark.slow

LISTING = r"""
find /workspace /tmp ~ -mindepth 1 \( -type d -printf '%p %m\n' -o -printf '%p %y %m %U %s %T@ %l\n' \) | sort
find /workspace /tmp ~ -type f -size -2048k -exec md5sum {} + | sort"""
ODD_FILES = """
import contextlib, os, stat
os.chdir("/workspace")
open("plain", "w").write("plain"); os.link("plain", "second-name"); os.symlink("/etc/shadow", "link")
os.symlink("/", "root"); open(b"\\xff\\n,:", "w").close()
os.mkdir("closed"); open("closed/file", "w").write("inside"); os.chmod("closed/file", 0); os.chmod("closed", 0)
with open("sparse", "wb") as file: file.seek(2**40); file.write(b"end")
os.mkdir("marked"); open("marked/file", "w").close()
with contextlib.suppress(OSError): os.setxattr("marked", "user.note", b"kept")
with contextlib.suppress(OSError): os.mknod("whiteout", stat.S_IFCHR, 0)
with contextlib.suppress(OSError): os.setxattr("marked", "user.overlay.redirect", b"/closed")
with contextlib.suppress(OSError): os.setxattr("marked/file", "user.overlay.whiteout", b"y")
"""
# At any instant the first file is equal to the last, or one ahead of it.
COUNTING = """
import itertools, os
files = [os.open(path, os.O_WRONLY | os.O_CREAT) for path in ("/tmp/first", "/workspace/last")]
for number in itertools.count():
    for file in files: os.pwrite(file, b"%12d" % number, 0)
    if number == 0: print(flush=True)
"""
MAPPING = """
import mmap, sys
with open("/workspace/mapped", "w+b") as file:
    file.truncate(4096)
    mapped = mmap.mmap(file.fileno(), 4096)
    for line in sys.stdin.buffer:
        mapped[:3] = line[:3]
        print(flush=True)
"""
# A page that is read first can then be written with no fault, so on tmpfs with no new ctime.
LARGE_MAPPINGS = """
import mmap, sys
def mapping(path):
    with open(path, "r+b") as file: mapped = mmap.mmap(file.fileno(), 0)
    mapped[0]
    return mapped
held = mapping("held")
for line in sys.stdin.buffer:
    with mapping("closed") as closed: closed[:3] = held[:3] = line[:3]
    print(flush=True)
"""


@pytest.fixture
def fork():
    with contextlib.ExitStack() as stack:
        yield lambda box, n=1: [stack.enter_context(each) for each in box.fork(n)]


@pytest.fixture(autouse=True)
def _without_snapshots_afterwards(stockade):
    yield
    if names := [each["name"] for each in stockade.json("snapshot", "list")]:
        stockade.ok("snapshot", "delete", *names)


def layers(install):
    if lab.VARIANT == "cluster":
        return set(install.sql("SELECT DISTINCT archive FROM archive_pieces"))
    return {each.name for each in install.home.glob("snapshots/layers/*")}


def test_a_snapshot_outlives_its_source_and_its_space_comes_back_with_its_last_user(stockade, new_box):
    source = new_box()
    output(source, "mkdir -p a/b c; echo 1 >a/b/f; echo 2 >c/g; echo 3 >h; echo 4 >~/i; echo 5 >/tmp/j; chmod 750 h")
    assert stockade.ok("sandbox", "snapshot", source.name, "first") == "first\n"
    assert "the name first is taken" in stockade("sandbox", "snapshot", source.name, "first").stderr
    at_first = output(source, LISTING)
    output(source, "echo later >h")
    source.delete()

    child = new_box(snapshot="first")
    assert output(child, LISTING) == at_first
    output(child, "rm -r a /tmp/j h; echo file >a; mkdir h; mv c d; echo more >>~/i")
    child.snapshot("second")
    output(child, "rm a; mkdir -p a/b")  # What the oldest layer has there must not show again.
    child.snapshot("third")
    at_third = output(child, LISTING)
    assert [(each["name"], each["sandbox"]) for each in stockade.json("snapshot", "list")] == [
        ("first", source.name),
        ("second", child.name),
        ("third", child.name),
    ]

    stockade.ok("snapshot", "delete", "first", "second")
    assert stockade.sh(LISTING, "--from", "third").stdout.strip() == at_third
    stockade.ok("snapshot", "delete", "third")
    with pytest.raises(NotFound, match="there is no snapshot"):
        new_box(snapshot="third")
    child.stop()
    with pytest.raises(Conflict, match="has stopped"):
        child.snapshot()
    child.start()
    assert (output(child, LISTING), bool(layers(stockade))) == (at_first, True)
    child.delete()
    assert not layers(stockade)


def test_forks_share_their_parents_files_and_nothing_that_identifies_it(stockade, new_box, fork, internet):
    parent = new_box(secrets={"TOKEN@api.example.com": "the-real-token"}, volumes=["forked:/data"])
    output(parent, 'echo "TOKEN=$TOKEN" >.env; echo parent | tee file >/data/file')
    with pytest.warns(UserWarning, match="the volume forked at /data is left out"):
        forks = fork(parent, 2)
    shared = layers(stockade)
    name = stockade.ok("sandbox", "fork", forks[1].name, "--name", "grandchild").strip()
    assert (name, len(layers(stockade) - shared)) == ("grandchild", 1)  # For its own .env, or its archive.
    stockade.ok("sandbox", "delete", name)

    output(forks[0], 'echo fork >file; . ./.env; curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/')
    assert internet.requests[-1].header("Authorization") == "Bearer the-real-token"
    boxes = [parent, *forks]
    assert [output(each, "cat file") for each in boxes] == ["parent", "fork", "parent"]
    assert [each.exec("test -e /data/file").exit_code for each in boxes] == [0, 1, 1]
    assert len({output(each, "echo $TOKEN") for each in boxes}) == 3
    assert len({each.info()["ca_certificate"] for each in boxes}) == 3
    assert [any(record.get("credentials") for record in each.audit()) for each in boxes] == [False, True, False]
    assert f"fork of {parent.name}" in forks[0].audit()[0]["detail"]
    assert "sandbox.fork" in [each.get("action") for each in parent.audit()]
    with pytest.warns(UserWarning, match="is left out"):
        bare = new_box(snapshot=parent.snapshot())  # It has the snapshot's files, and no secret of its own.
    assert output(bare, "grep -rls -e ^parent -e the-real-token /workspace /tmp ~") == "/workspace/file"
    if lab.VARIANT != "cluster":  # There they are sealed.
        kept = [each.read_bytes() for each in (stockade.home / "snapshots").rglob("*") if each.is_file()]
        assert b"parent\n" in kept
        assert not [each for each in kept if b"the-real-token" in each]


def test_a_file_that_takes_the_place_of_one_with_its_size_and_times_is_a_change(new_box, fork):
    parent = new_box()
    output(
        parent,
        "for n in 1 2 3 4; do mkdir -p $n/old $n/new; echo 1 >$n/old/v; echo 2 >$n/new/v; done; touch -d @1 */*/v",
    )
    [child] = fork(parent)
    output(child, "for n in 1 2 3 4; do rm -r $n/old; mv $n/new $n/old; done")
    assert output(fork(child)[0], "cat */old/v").split() == ["2"] * 4


def test_a_forks_variables_hold_its_own_placeholder(new_box, fork):
    with pytest.warns(UserWarning, match="its placeholder went in"):
        parent = new_box(secrets={"TOKEN@api.example.com": "the-real-token"}, env={"LOGIN": "me:the-real-token"})
    token, login = output(fork(parent)[0], "echo $TOKEN $LOGIN").split()
    assert login == f"me:{token}" != output(parent, "echo $LOGIN")


def test_a_login_file_stays_out_of_a_snapshot_and_a_fork_gets_its_own(stockade, new_box, fork, tmp_path):
    (template := tmp_path / "template").write_text("{{placeholder}}")
    options = ["--host", "api.example.com", "--file", ".login", "--template", template]
    stockade.ok("credential", "set", "forked", *options, input="real-login-0123456789")
    parent = new_box(policy={"rules": [{"allow": "api.example.com", "credentials": ["forked"]}]})
    assert len({output(each, "cat ~/.login") for each in (parent, *fork(parent))}) == 2
    assert not list((stockade.home / "snapshots").rglob(".login"))
    assert new_box(snapshot=parent.snapshot()).exec("test -e ~/.login").exit_code == 1
    stockade.ok("credential", "delete", "forked")


def test_the_async_forks_are_all_made_or_none(stockade, new_box):
    parent = new_box()
    refused = stockade("sandbox", "fork", parent.name, "--name", "free", "--name", parent.name)
    assert "is taken" in refused.stderr
    assert "free" not in [each["name"] for each in stockade.json("sandbox", "list")]

    async def main():
        box = await AsyncSandbox.get(parent.name)
        await box.write_file("file", "text")
        name = await box.snapshot()
        assert [each["name"] for each in await AsyncSandbox.snapshots()] == [name]
        await AsyncSandbox.delete_snapshot(name)
        async with (await box.fork())[0] as child:
            return await child.read_file("file")

    with sdk.pointed_at(stockade):
        assert asyncio.run(main()) == b"text"
    assert not layers(stockade)


def test_a_snapshot_is_of_one_instant_and_sees_writes_through_a_mapping(new_box, fork):
    source = new_box()
    with source.stream(["python3", "-c", COUNTING]) as counting, source.stream(["python3", "-c", MAPPING]) as mapping:
        next(iter(counting))
        answers = iter(mapping)
        for text in ("one", "two"):
            mapping.write(f"{text}\n")
            next(answers)
            first, last, mapped = output(fork(source)[0], "cat /tmp/first last; echo; head -c3 mapped").split()
            assert (int(first) - int(last) in (0, 1), mapped) == (True, text)
        output(source, f"until [ $(cat last) -gt {last} ]; do :; done", timeout=30)


@pytest.mark.parametrize("is_a_fork", [False, True])
@pytest.mark.not_on("cluster", reason="each snapshot is a whole copy")
def test_a_large_file_that_was_changed_through_a_mapping_alone_is_a_change(new_box, fork, is_a_fork):
    [source] = fork(new_box()) if is_a_fork else [new_box()]
    output(source, "yes old | head -c 1M | tee closed held >same")
    source.snapshot()
    with source.stream(["python3", "-c", LARGE_MAPPINGS]) as mapping:
        answers = iter(mapping)
        for text in ("one", "two"):
            mapping.write(f"{text}\n")
            next(answers)
            assert output(new_box(snapshot=source.snapshot()), "head -qn1 closed held same").split() == [
                text,
                text,
                "old",
            ]


def test_only_plain_files_folders_and_links_enter_a_snapshot(stockade, new_box, fork):
    source = new_box()
    output(source, ["python3", "-c", ODD_FILES])
    source.exec("mkfifo pipe")  # gVisor keeps one to itself, or refuses.
    source.snapshot("odd")
    [child] = fork(source)
    assert output(child, "find pipe whiteout 2>/dev/null; readlink link root; find marked -type f").split() == [
        *("/etc/shadow", "/", "marked/file")
    ]
    assert output(child, "find . -maxdepth 1 -samefile plain | sort").split() == ["./plain", "./second-name"]
    assert output(child, "tail -c3 sparse; chmod u+rx closed; chmod u+r closed/file; cat closed/file") == "endinside"
    assert stockade.json("snapshot", "list")[0]["size"] < 2**20
    assert output(source, "stat -c %a closed") == "0"
    if lab.VARIANT == "cluster":
        script = "import os; print(*os.listxattr('marked'), *os.listxattr('marked/file'))"
        kept = output(child, ["python3", "-c", script]).split()
    else:
        [marked] = stockade.home.glob("snapshots/layers/*/files/marked")
        kept = [name for each in (marked, marked / "file") for name in os.listxattr(each) if name.startswith("user.")]
    assert kept == ([] if lab.VARIANT == "gvisor" else ["user.note"])  # gVisor lets it set none.

    output(source, ["python3", "-c", "import os; os.makedirs('d/' * 201)"])
    with pytest.raises(Conflict, match="folders up to 200 deep"):
        source.snapshot()
    output(source, ["python3", "-c", "import os; os.rmdir('d/' * 201)"])
    source.snapshot()


@pytest.mark.not_on("cluster", reason="its workspace is a client's: see tests/cluster/test_snapshots_of_pods.py")
def test_a_fork_has_a_host_workspaces_files_and_history_and_writes_nothing_back(stockade, new_box, fork):
    with contextlib.closing(Project(stockade)) as project:
        project.sh(REPOSITORY + "echo TOKEN=the-real-token-0123456789 >.env")
        parent = new_box(workspace=project.path, secrets={"TOKEN@api.example.com": "the-real-token-0123456789"})
        [child] = fork(parent)
        parent.delete()
        before = project.files(), project.git_state()
        assert output(child, 'pwd; test "$(cat .env)" = "TOKEN=$TOKEN"') == str(project.path)
        output(child, "echo changed >src/a.txt; git commit -qam second; git fsck")
        assert output(child, "git log --format=%s; cat /workspace/src/a.txt").split() == ["second", "first", "changed"]

        with pytest.warns(UserWarning, match="the snapshot's /workspace is left out"):
            over = new_box(snapshot=child.snapshot(), workspace=project.path)
        assert output(over, "cat src/a.txt") == "one"
        over.delete()
        assert (project.files(), project.git_state()) == before

        revealed = new_box(workspace=project.path, reveal=[".env"])
        with pytest.raises(Conflict, match="--reveal"):
            revealed.snapshot()
        revealed.delete()


@pytest.mark.not_on("cluster", reason="each snapshot is a whole copy")
def test_an_images_file_that_has_links_outside_is_copied_once(stockade, new_box, busybox_image):
    new_box(image=busybox_image).delete()
    with contextlib.ExitStack() as stack:
        for file in list(stockade.home.glob("images/*/files/app/greeting")):
            os.link(file, link := file.parents[2] / "link")
            stack.callback(link.unlink)
        source = new_box(image=busybox_image, writable=["/app"])
        source.snapshot()
        first = layers(stockade)
        source.snapshot()
        assert layers(stockade) == first


def test_a_snapshot_brings_its_image_and_writable_folders_and_takes_volumes_inside_them(new_box, busybox_image):
    source = new_box(image=busybox_image, writable=["/app"])
    output(
        source, "rm greeting; echo new >added; mkdir -p ~/new/cache; echo 1 >~/new/cache/a; ln ~/new/cache/a ~/new/b"
    )
    child = new_box(snapshot=source.snapshot(), volumes=["inner:/home/sandbox/new/cache"])
    assert output(child, "ls ~/new/cache; cat ~/new/b") == "1"
    assert output(child, "echo $FLAVOUR; touch ~/new/cache/file more; ls").split() == ["plain", "added", "more"]
