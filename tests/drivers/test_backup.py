"""One machine's backup, taken while it serves, and restored into an empty state folder."""

import io
import json
import os
import stat
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from lab import images
from lab.box import Box
from lab.waiting import eventually
from stockade.server.backup.archive import zstd

pytestmark = [pytest.mark.slow, pytest.mark.not_on("cluster", reason="it is backed up with pg_dump")]

CALL = 'curl -sS -H "Authorization: Bearer $KEY" https://api.example.com/'
# At any moment at which it stands still, `a` is `b` or one ahead.
COUNTING = "cd /data; n=0; while :; do n=$((n + 1)); for f in a b; do echo $n >new; mv new $f; done; done"


@pytest.fixture(scope="module")
def small(session_internet, tmp_path_factory):
    """A backup of an install with one token."""
    with lab.Stockade(session_internet.ca_file) as install:
        install.ok("token", "create", "alice")
        install.ok("server", "backup", file := tmp_path_factory.mktemp("backup") / "small")
    return file


def test_all_that_was_kept_works_in_an_empty_install(fresh_stockade, internet, tmp_path):
    old, new, file = fresh_stockade(), fresh_stockade(), tmp_path / "backup"
    old.ok("credential", "set", "key", "--env", "KEY", "--host", "api.example.com", input="the-real-value")
    (policy := tmp_path / "team.yaml").write_text("rules:\n  - allow: api.example.com\n    credentials: [key]\n")
    old.ok("policy", "set", "team", policy)
    old.ok("token", "create", "alice")
    old.ok("image", "pull", image := images.write_layout(tmp_path / "image", images.busybox_layer()))
    box = Box(old, "--name", "kept", "--policy", "team", "--volume", "busy:/data", "--", "sh", "-c", COUNTING)
    assert old.sh("echo idle >/v/$(printf 'caf\\351'); ln -s /etc /v/link", "--volume", "idle:/v").returncode == 0
    box.ok("cd; mkdir closed; echo one >closed/one; ln closed/one two; chmod 0 closed; touch gone")
    old.ok("sandbox", "snapshot", "kept", "first")
    placeholder = box.ok("rm ~/gone; echo unsynced >/data/note; echo $KEY")
    old.ok("sandbox", "snapshot", "kept", "second")
    old.ok("server", "rotate-key")
    head = old.ok("audit", "verify").strip()
    lists = {each: old.json(each, "list") for each in ("credential", "policy", "token", "snapshot", "image")}

    made = old("server", "backup", file)
    assert "2 volumes, 2 snapshots, 1 image" in made.stderr and "keep it secret" in made.stderr, made.stderr
    assert (stat.S_IMODE(file.stat().st_mode), list(tmp_path.glob("*.draft"))) == (0o600, [])
    count = box.ok("cat /data/a")
    eventually(lambda: box.ok("cat /data/a") != count)
    old.ok("snapshot", "delete", "first", "second")  # An ordinary user's `rm` could not enter `closed`.
    old.close()
    new.ok("server", "restore", file)

    assert {each: new.json(each, "list") for each in lists} == lists
    new.ok("audit", "verify", "--head", head)
    assert {"server.backup", "server.restore"} <= {each.get("action") for each in new.audit()}
    assert new.json("sandbox", "get", "kept")["state"] == "stopped"
    a, b, note = new.sh("cd /data; cat a b note", "--volume", "busy:/data").stdout.split()
    assert (int(a) - int(b) in (0, 1), note) == (True, "unsynced")
    assert new.sh("cat /v/$(printf 'caf\\351'); readlink /v/link", "--volume", "idle:/v").stdout == "idle\n/etc\n"
    seen = new.sh("cd; stat -c %a closed; cat two; test -e gone || echo removed", "--from", "second")
    assert seen.stdout == "0\none\nremoved\n", seen.stderr
    assert new.sh("echo runs", "--image", image).stdout == "runs\n"
    new.ok("sandbox", "start", "kept")
    assert Box(new, existing="kept").ok(f"{CALL} >/dev/null; echo $KEY") == placeholder
    assert internet.requests[-1].header("Authorization") == "Bearer the-real-value"
    new.ok("snapshot", "delete", "first", "second")


def test_a_busy_install_is_backed_up_and_a_trial_restore_beside_it_does_it_no_harm(fresh_stockade, tmp_path):
    old, new, done = fresh_stockade(), fresh_stockade(), threading.Event()
    box = Box(old, "--volume", "busy:/data", "--", "sh", "-c", COUNTING)

    def repeat(*command):
        while old.ok(*command) is not None and not done.is_set():
            pass

    with ThreadPoolExecutor() as pool:
        commands = ["server", "rotate-key"], ["run", "--rm", "--volume", "busy:/v", "--", "mktemp", "-p", "/v"]
        others = [pool.submit(repeat, *each) for each in commands]
        try:
            for number in range(5):
                old.ok("server", "backup", file := tmp_path / str(number))
        finally:
            done.set()
    assert [each.result() for each in others] == [None, None]

    new.ok("server", "restore", file)
    new.ok("audit", "verify")
    a, b = new.sh("cd /data; cat a b", "--volume", "busy:/data").stdout.split()
    assert int(a) - int(b) in (0, 1)
    new.ok("sandbox", "start", box.name)
    new.close()
    count = box.ok("cat /data/a")
    eventually(lambda: box.ok("cat /data/a") != count)


ODD_FILES = """
import os, socket, sys
os.chdir("/v"); os.mkfifo("fifo"); socket.socket(socket.AF_UNIX).bind("socket")
open("-a\\nb", "w").close(); os.utime("-a\\nb", (0, 2**32))
if sys.argv[1] != "gvisor": os.setxattr("-a\\nb", "user.a=b", b"\\xff\\0")  # It has no extended attributes.
os.chmod("-a\\nb", 0o400)
open(b"1 hdrcharset=\\xff\\n", "w").close(); os.symlink('" -> "\\\\', 'a" link to "b'); os.mkdir("after")
for top in ("/v", os.environ["HOME"]):
    os.chdir(top); open("beside", "w").write("kept")
    for _ in range(15): os.mkdir("é" * 125); os.chdir("é" * 125)
    for size in range(1, 256): os.makedirs("d" * 100 + "/" + "d" * size)
"""


def test_odd_files_come_back_and_one_that_could_not_is_named_and_spoils_no_backup(fresh_stockade, tmp_path):
    old, new, file = fresh_stockade(), fresh_stockade(), tmp_path / "backup"
    box = Box(old, "--volume", "odd:/v")
    old.ok("exec", box.name, "--", "python3", "-c", ODD_FILES, lab.VARIANT)
    old.ok("sandbox", "snapshot", box.name, "deep")

    made = old("server", "backup", file)
    assert (made.returncode, "'s snapshot deep;" in made.stderr) == (1, True), made.stderr
    assert ("'s volume odd;" in made.stderr) == (os.geteuid() != 0)  # Root's is a disk image.

    new.ok("server", "restore", file)
    assert new.sh("cat ~/beside /v/beside", "--from", "deep", "--volume", "odd:/v").stdout == "keptkept"
    if lab.VARIANT != "gvisor":  # Its pipes never reach the disk either.
        look = "import os; print(os.getxattr('/v/-a\\nb', 'user.a=b').hex(), os.path.exists('/v/fifo'))"
        assert new.ok("run", "--rm", "--volume", "odd:/v", "--", "python3", "-c", look) == "ff00 True\n"


def test_it_is_not_written_over_a_file_or_where_it_would_be_lost_or_read(fresh_stockade, tmp_path):
    install = fresh_stockade()
    assert "holds no install" in install("server", "backup", tmp_path / "new").stderr
    (tmp_path / "project").mkdir()
    (tmp_path / "taken").write_text("mine")
    install.ok("run", "--rm", "--workspace", tmp_path / "project", "--", "true")
    (tmp_path / "project/link").symlink_to(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    places = {"taken": "exists", "project/new": "sandboxes get", install.home / "new": "lost", "no/new": "No such file"}
    places |= {"project/link/new": "a sandbox could write to", "loop/new": "a loop of links"}
    (tmp_path / "venv/lib").mkdir(parents=True)
    (tmp_path / "venv/pyvenv.cfg").touch()
    for place in ("/opt/absent/new", "venv/lib/absent/new"):
        places[place] = "No such file" if os.geteuid() == 0 else "sandboxes get"

    for place, said in places.items():
        result = install("server", "backup", tmp_path / place)
        assert (result.returncode, said in result.stderr) == (1, True), result.stderr

    assert (sorted(each.name for each in tmp_path.rglob("*")), (tmp_path / "taken").read_text()) == (
        ["lib", "link", "loop", "project", "pyvenv.cfg", "taken", "venv"],
        "mine",
    )
    assert install.json("server", "backup", "new", cwd=tmp_path)["volumes"] == 0


def changed(file, *members, contents=None):
    """A sound file with other contents, or with more members: each a name, a type and a link's target."""
    plain, out = io.BytesIO(zstd.decompress(file.read_bytes())), io.BytesIO()
    with tarfile.open(fileobj=plain, ignore_zeros=True) as old, tarfile.open(fileobj=out, mode="w") as new:
        for each in old:
            data = (contents or {}).get(each.name, old.extractfile(each).read() if each.isfile() else b"")
            each.size = len(data)
            new.addfile(each, io.BytesIO(data))
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            new.addfile(member)
    return zstd.compress(out.getvalue())


def test_a_bad_file_is_refused_with_its_cause_and_leaves_room_for_a_good_one(fresh_stockade, small, tmp_path):
    install, whole, file = fresh_stockade(), small.read_bytes(), tmp_path / "file"
    link = "volumes/a/b.files/link"
    other_kind = {"format": 1, "made": "", "rootless": os.geteuid() == 0, "volumes": 0, "snapshots": 0, "images": 0}
    bad = [
        (b"", "cut short"),
        (whole[: len(whole) // 2], "cut short"),
        (whole[:-1], "cut short"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "damaged"),
        (whole[:900] + bytes(8) + whole[908:], "damaged"),
        (b"some text\n" * 100, "not made by"),
        (changed(small, contents={"key": bytes(32)}), "is not the key of"),
        (changed(small, contents={"backup.json": b'{"format": 2}'}), "newer Stockade"),
        (changed(small, contents={"backup.json": json.dumps(other_kind).encode()}), "restore it as"),
        (changed(small, (f"{tmp_path}/outside", tarfile.REGTYPE, "")), "no backup does"),
        (changed(small, ("volumes/../../outside", tarfile.REGTYPE, "")), "no backup does"),
        (changed(small, ("workspaces", tarfile.SYMTYPE, f"{tmp_path}/outside")), "no backup does"),
        (changed(small, (link, tarfile.LNKTYPE, "key")), "no backup does"),
        (changed(small, (link, tarfile.SYMTYPE, str(tmp_path)), (f"{link}/outside", tarfile.REGTYPE, "")), "no backup"),
    ]

    for content, said in bad:
        file.write_bytes(content)
        result = install("server", "restore", file)
        assert (result.returncode, said in result.stderr, result.stderr.count("\n")) == (1, True, 1), result.stderr
        assert (set(os.listdir(install.home)) - {"server.lock"}, os.listdir(tmp_path)) == (set(), ["file"])

    file.write_bytes(changed(small))
    install.ok("server", "restore", file)
    assert "is not empty" in install("server", "restore", file).stderr
    assert [each["user"] for each in install.json("token", "list")] == ["alice"]


def test_no_server_starts_on_half_a_restore_and_the_next_restore_mends_it(fresh_stockade, small):
    install = fresh_stockade()
    (install.home / "restore.unfinished").mkdir()
    (install.home / "volumes/half").mkdir(parents=True)

    assert "run `stockade server restore` again" in install("token", "list").stderr

    install.ok("server", "restore", small)
    assert (len(install.json("token", "list")), (install.home / "volumes").exists()) == (1, False)
