import os
import stat
import subprocess

import pytest

from lab.sdk import output
from stockade import Forbidden, InvalidInput, NotFound, StockadeError


def described(top):
    return {
        str(path.relative_to(top)): (
            stat.filemode(path.lstat().st_mode),
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in top.rglob("*")
    }


def test_a_folder_goes_in_and_comes_out_the_same(stockade, plain_box, tmp_path):
    source = tmp_path / "tree"
    files = {"run.sh": 0o755, "private": 0o600, "a b/ünï\n-*": 0o444, "sealed/inner/x": 0o666, "d" * 200 + "/f": 0o640}
    for name, mode in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(bytes(range(256)) + name.encode())
        (source / name).chmod(mode)
    (source / os.fsdecode(b"latin-\xe9")).touch()
    (source / "empty").mkdir(0o700)
    (source / "link").symlink_to("run.sh")
    (source / "far").symlink_to("/etc/hostname")
    (source / "twin").hardlink_to(source / "private")
    (source / "sealed/up").symlink_to("../run.sh")
    (source / "sealed").chmod(0o555)

    stockade.ok("sandbox", "cp", source, f"{plain_box.name}:/tmp")
    assert output(plain_box, "stat -c '%a %U' /tmp/tree/run.sh /tmp/tree/sealed") == "755 sandbox\n555 sandbox"
    stockade.ok("sandbox", "cp", f"{plain_box.name}:/tmp/tree", tmp_path / "back")
    assert described(tmp_path / "back") == described(source)


def test_copies_are_placed_as_cp_places_them(plain_box, tmp_path):
    (tmp_path / "folder").mkdir()
    (file := tmp_path / "folder/file").write_text("one")
    plain_box.copy_in(file, "placed/renamed")
    plain_box.copy_in(file, "placed")
    plain_box.copy_in(file, "placed/new/")
    plain_box.copy_in(file.parent, "placed")
    plain_box.copy_in(f"{file.parent}/.", "placed/contents")
    file.write_text("two")
    plain_box.copy_in(file, "placed/renamed")
    plain_box.copy_out("placed/.", out := tmp_path / "out")
    found = {name: content for name, (_, content) in described(out).items() if content}
    assert found == {"renamed": b"two", **dict.fromkeys(("file", "new/file", "folder/file", "contents/file"), b"one")}
    plain_box.copy_out("placed/file", out / "renamed")
    assert (out / "renamed").read_text() == "one"


def test_a_copy_writes_only_where_the_agent_can(plain_box, tmp_path):
    (file := tmp_path / "file").write_text("text")
    output(plain_box, "ln -s /etc /tmp/to-etc")
    for place in ("/usr/bin/file", "/etc/hosts", "/tmp/to-etc/file"):
        with pytest.raises(Forbidden, match="a sandbox can write in"):
            plain_box.copy_in(file, place)
    plain_box.copy_in(file, "/tmp/allowed")
    assert plain_box.read_file("/tmp/allowed") == b"text"


def test_a_copy_reads_only_what_the_agent_can(plain_box, tmp_path):
    output(plain_box, "mkdir /tmp/mixed; cd /tmp/mixed; echo a > open; echo b > closed; chmod 0 closed")
    with pytest.raises(Forbidden):
        plain_box.read_file("/tmp/mixed/closed")
    with pytest.raises(StockadeError, match=r"closed.*Permission denied"):
        plain_box.copy_out("/tmp/mixed", tmp_path)
    assert plain_box.read_file("/tmp/mixed/open") == b"a\n"


def test_a_link_in_the_sandbox_does_not_lead_to_the_callers_files(plain_box, tmp_path):
    (secret := tmp_path / "secret").write_text("the caller's")
    output(plain_box, f"mkdir /tmp/trap; ln -s {secret} /tmp/trap/entry")
    with pytest.raises(NotFound):
        plain_box.read_file("/tmp/trap/entry")
    plain_box.copy_out("/tmp/trap", tmp_path)
    output(plain_box, "rm /tmp/trap/entry; echo overwritten > /tmp/trap/entry")
    with pytest.raises(InvalidInput, match="is a link"):
        plain_box.copy_out("/tmp/trap/entry", tmp_path / "trap/entry")
    plain_box.copy_out("/tmp/trap", tmp_path)
    assert (secret.read_text(), (tmp_path / "trap/entry").read_text()) == ("the caller's", "overwritten\n")


def test_a_missing_source_is_named_and_leaves_nothing(stockade, plain_box, tmp_path):
    for source, destination in ((f"{plain_box.name}:/absent", tmp_path / "new/x"), ("absent", f"{plain_box.name}:")):
        result = stockade("sandbox", "cp", source, destination)
        assert (result.returncode, "absent" in result.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.not_on("cluster", reason="the pod is evicted instead")
def test_a_copy_that_fills_the_disk_says_so(new_box, tmp_path):
    (file := tmp_path / "file").write_bytes(bytes(40_000_000))
    with pytest.raises(InvalidInput, match="--disk"):
        new_box(disk="16Mi").copy_in(file, "/workspace")


def test_a_pipe_in_place_of_a_file_is_refused_and_not_waited_for(plain_box):
    output(plain_box, "mkfifo /tmp/pipe")
    for attempt in (lambda: plain_box.read_file("/tmp/pipe"), lambda: plain_box.write_file("/tmp/pipe", "text")):
        with pytest.raises(InvalidInput, match="not a regular file"):
            attempt()


@pytest.mark.slow
@pytest.mark.not_on("gvisor", reason="it takes minutes to walk so deep a path, and the client is the same")
def test_a_folder_deeper_than_pythons_stack_goes_in_and_comes_out(plain_box, tmp_path):
    deep = "d/" * 1100
    try:
        subprocess.check_call(["sh", "-c", f"mkdir -p tree/{deep} && echo kept > tree/{deep}file"], cwd=tmp_path)
        plain_box.copy_in(tmp_path / "tree", "/tmp/deep")
        plain_box.copy_out("/tmp/deep", tmp_path / "back")
        assert (tmp_path / "back" / deep / "file").read_text() == "kept\n"
    finally:
        subprocess.check_call(["rm", "-rf", "tree", "back"], cwd=tmp_path)
