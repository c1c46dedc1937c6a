import subprocess

import pytest

from lab import images
from lab.sdk import output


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
