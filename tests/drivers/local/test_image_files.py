import json
import random
import subprocess

import pytest

from lab import images
from lab.sdk import output
from lab.waiting import eventually


def layout(folder, text):
    return images.write_layout(folder / "layout", images.busybox_layer(), images.layer({"content": text}))


def unpacked(install):
    return set((install.home / "images").glob("sha256-*"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["oci-archive", "docker-archive"])
def test_an_archive_runs_by_a_relative_path(stockade, tmp_path, kind):
    subprocess.run(["skopeo", "copy", "-q", layout(tmp_path, kind), f"{kind}:{tmp_path}/my image.tar"], check=True)
    assert stockade.sh("cat /content", "--image", f"{kind}:my image.tar", cwd=tmp_path).stdout == kind


@pytest.mark.slow
def test_a_layout_that_was_rebuilt_is_read_again(new_box, tmp_path):
    assert output(new_box(image=layout(tmp_path, "first")), "cat /content") == "first"
    assert output(new_box(image=layout(tmp_path, "second")), "cat /content") == "second"


@pytest.mark.slow
def test_an_image_is_unpacked_once_and_its_files_go_with_its_last_name(stockade, new_box, tmp_path):
    before, names = unpacked(stockade), [layout(tmp_path / each, "the same") for each in "ab"]
    boxes = [new_box(image=name) for name in names]
    assert len(unpacked(stockade) - before) == 1
    boxes[0].delete()
    stockade.ok("image", "delete", names[0])
    assert output(boxes[1], "cat /content") == "the same"
    boxes[1].delete()
    stockade.ok("image", "delete", names[1])
    assert unpacked(stockade) <= before


@pytest.mark.slow
def test_a_file_that_is_no_image_is_refused_and_leaves_nothing(stockade, tmp_path):
    (tmp_path / "notes.tar").write_text("not an archive")
    damaged = layout(tmp_path, "damaged")
    largest = max((tmp_path / "layout/blobs/sha256").iterdir(), key=lambda each: each.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-20000])
    before = unpacked(stockade)
    for reference in (f"oci-archive:{tmp_path}/notes.tar", f"docker-archive:{tmp_path}/absent", damaged, damaged + "x"):
        result = stockade("run", "--rm", "--image", reference)
        assert (result.returncode, f"the image {reference}" in result.stderr) == (125, True)
    assert unpacked(stockade) == before
    assert list((stockade.home / "images/drafts").iterdir()) == []


@pytest.mark.slow
def test_a_server_killed_during_a_pull_leaves_nothing_broken(fresh_stockade, kill, tmp_path):
    install, many = fresh_stockade(), images.layer({f"files/{number}": "x" for number in range(3000)})
    reference = images.write_layout(tmp_path / "layout", images.busybox_layer(), many)
    install.ok("image", "list")
    pid = install.json("server", "status")["pid"]
    with install.popen("image", "pull", reference) as pull:
        assert any("unpacking" in line for line in pull.stderr)
        kill(pid)
        assert "connection to the server was lost" in pull.stderr.read()
    assert install.json("image", "list") == []
    assert install.sh("ls /files | wc -l", "--image", reference).stdout == "3000\n"


@pytest.mark.slow
def test_an_image_deeper_than_pythons_stack_is_pulled_and_removed(fresh_stockade, tmp_path):
    install, reference = fresh_stockade(), images.write_layout(tmp_path, images.layer({"d/" * 1100 + "file": "x"}))
    install.ok("image", "pull", reference)
    install.ok("image", "delete", reference)
    assert [each.name for each in install.home.glob("images/*/*")] == []


def bytes_on_disk(install):
    return int(subprocess.check_output(["du", "-sb", install.home / "images"]).split()[0])


@pytest.mark.slow
def test_two_images_on_one_base_cost_it_once_and_each_outlives_the_other(fresh_stockade, tmp_path):
    install, large = fresh_stockade(), random.Random(0).randbytes(4_000_000)
    base = images.busybox_layer(), images.layer({"large": large, "content": "base", "copy": "base"})
    # Only its bytes tell each one's own file from the other's.
    one, two = (images.write_layout(tmp_path / each, *base, images.layer({"content": each})) for each in ("one", "two"))
    install.ok("image", "pull", one)
    alone = bytes_on_disk(install)
    install.ok("sandbox", "create", "--name", "user", "--image", two, "--writable", "/bin")
    assert bytes_on_disk(install) - alone < 200_000 < len(large) < alone
    install.ok("exec", "user", "--", "sh", "-c", "cp /bin/busybox /tmp/sh && exec /tmp/sh -c '> /bin/busybox'")
    assert install.sh("cat /content", "--image", one).stdout == "one"
    assert [each["reference"] for each in install.json("image", "prune")] == [one]
    assert install.sh("cat /content /copy; wc -c < /large", "--image", two).stdout == "twobase4000000\n"
    install.ok("sandbox", "delete", "user")
    install.ok("image", "prune")
    assert bytes_on_disk(install) < 100_000


@pytest.mark.slow
def test_an_image_that_the_last_release_stored_runs_lists_and_deletes(fresh_stockade, tmp_path):
    """Its folder and the index, as that release wrote them."""
    install, reference, digest = fresh_stockade(), "registry.example.com/old:v1", f"sha256:{'a' * 64}"
    layout(tmp_path, "stored earlier")
    (place := install.home / "images" / digest.replace(":", "-")).mkdir(parents=True)
    subprocess.run(["umoci", "raw", "unpack", "--image", f"{tmp_path}/layout:v1", place / "files"], check=True)
    (place / "files").chmod(0o755)
    config = subprocess.check_output(["skopeo", "inspect", "--config", "--raw", f"oci:{tmp_path}/layout:v1"])
    (place / "config.json").write_bytes(config)
    (place / "size").write_text("1234")
    listed = {"reference": reference, "owner": "root", "digest": digest, "size": 1234, "pulled": 1_700_000_000_000_000}
    (install.home / "images/index.json").write_text(json.dumps([{"listed": listed, "stamp": ""}]))

    assert [(each["reference"], each["size"]) for each in install.json("image", "list")] == [(reference, 1234)]
    assert install.sh("cat /content", "--image", reference).stdout == "stored earlier"
    assert install.sh("cat /content", "--image", reference, "--setup", "echo ! >> /content").stdout.endswith("r!\n")
    newer = install.ok("image", "pull", layout(tmp_path, "newer")).strip()
    assert (place.with_name(newer.replace(":", "-")) / "files/bin/busybox").samefile(place / "files/bin/busybox")
    install.ok("image", "delete", reference)
    assert not place.exists()


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["client", "server"])
def test_an_interrupted_build_leaves_no_sandbox_and_no_image(fresh_stockade, kill, tmp_path, victim):
    install, base = fresh_stockade(), layout(tmp_path, "base")
    with install.popen("image", "build", "--from", base, "-t", "cut", "--", "sh", "-c", "echo up; sleep 600") as build:
        assert any("| up" in line for line in build.stderr)
        assert len(install.json("sandbox", "list")) == 1
        build.kill() if victim == "client" else kill(install.json("server", "status")["pid"])
    eventually(lambda: install.json("sandbox", "list") == [])
    assert [each["reference"] for each in install.json("image", "list")] == [base]
