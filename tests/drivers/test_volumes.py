import pytest

from lab.sdk import output


def names(stockade):
    return [each["name"] for each in stockade.json("volume", "list")]


def test_a_volume_survives_stop_and_delete_until_it_is_deleted(stockade, new_box):
    first = new_box(volumes=["notes:/data"])
    assert output(first, "ls -A /data; stat -c %U /data; echo kept > /data/file") == "sandbox"
    first.stop()
    assert f"the sandbox {first.name} uses the volume" in stockade("volume", "delete", "notes").stderr
    first.start()
    assert output(first, "cat /data/file") == "kept"
    first.delete()

    second = new_box(volumes=["notes:/home/sandbox"])
    assert output(second, "cat ~/file") == "kept"
    second.delete()
    assert "notes" in names(stockade)
    stockade.ok("volume", "delete", "notes")
    assert "notes" not in names(stockade)
    assert output(new_box(volumes=["notes:/data"]), "ls -A /data") == ""


def test_a_volume_of_any_depth_can_be_deleted(stockade, new_box):
    box = new_box(volumes=["deep:/data"])
    dig = "import os\nos.chdir('/data')\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')\nos.chmod('..', 0)"
    output(box, ["python3", "-c", dig])
    box.delete()
    stockade.ok("volume", "delete", "deep")
    assert "deep" not in names(stockade)


def test_two_sandboxes_share_a_volume(new_box):
    one, other = (new_box(volumes=["shared:/data"]) for _ in range(2))
    output(one, "echo one > /data/file")
    output(other, "echo other >> /data/file")
    assert output(one, "cat /data/file") == "one\nother"


@pytest.mark.not_on("cluster", reason="its storage class decides")
@pytest.mark.not_on("rootless", reason="a volume is a folder there, and --disk with one is refused")
def test_a_volume_is_as_large_as_the_disk_of_its_first_sandbox(new_box):
    box = new_box(volumes=["small:/data"], disk="32Mi")
    output(box, "head -c 10000000 /dev/zero > /data/fits")
    assert b"No space left" in box.exec("head -c 40000000 /dev/zero > /data/large").stderr


@pytest.mark.parametrize("volume", ["/srv:/data", "../up:/data", "name", "name:data", "name:/proc/x", "name:/"])
@pytest.mark.slow
def test_a_malformed_volume_is_refused(stockade, volume):
    result = stockade("sandbox", "create", "--volume", volume)
    assert (result.returncode, "--volume" in result.stderr) == (1, True)
