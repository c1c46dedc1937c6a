import re

import pytest

import lab
from lab import images
from lab.sdk import output
from lab.waiting import eventually

PATCH = """\
--- a/sums.py
+++ b/sums.py
@@ -1,2 +1,2 @@
 def add(a, b):
-    return a - b
+    return a + b
"""


def test_env_and_workdir_apply_and_user_does_not(new_box, busybox_image):
    box = new_box(image=busybox_image, env={"SIZE": "large"})
    assert (
        output(box, "echo $FLAVOUR $SIZE $PWD $(id -u) $(id -un) $HOME")
        == "plain large /app 1000 sandbox /home/sandbox"
    )


def test_layers_stack_and_a_removed_file_stays_removed(new_box, busybox_image):
    assert output(new_box(image=busybox_image), "ls /app; cat /app/greeting") == "greeting\nhello"


def test_a_command_replaces_cmd_and_follows_entrypoint(stockade, busybox_image):
    assert stockade.ok("run", "--rm", "--image", busybox_image) == "entry default\n"
    assert stockade.ok("run", "--rm", "--image", busybox_image, "--", "given") == "entry given\n"


def test_create_starts_the_images_command_and_exec_skips_entrypoint(new_box, busybox_image):
    box = new_box(image=busybox_image, workdir="/tmp")
    assert eventually(box.logs) == b"entry default\n"
    assert output(box, ["pwd"]) == "/tmp"


@pytest.mark.slow
def test_the_image_is_read_only_but_for_a_private_writable_copy(new_box, busybox_image):
    writer, other = new_box(image=busybox_image, writable=["/app"]), new_box(image=busybox_image)
    assert output(writer, "echo changed > greeting; cat greeting") == "changed"
    assert re.search(b"Read-only|Permission denied", other.exec("echo changed > greeting").stderr)
    assert output(other, "cat greeting") == "hello"
    writer.stop()
    writer.start()
    assert output(writer, "cat greeting") == "hello"


@pytest.fixture(scope="module")
def benchmark_image(stockade, registry, tmp_path_factory):
    """As root builds one: tools in a closed home, and the task in /workspace."""
    top = tmp_path_factory.mktemp("benchmark")
    for name, text in {"root/.tools/bin/solve": "#!/bin/sh\necho solved\n", "workspace/src/task": "open\n"}.items():
        (top / name).parent.mkdir(parents=True)
        (top / name).write_text(text)
    for name in ("root", "root/.tools", "root/.tools/bin/solve"):
        (top / name).chmod(0o700)
    (top / "workspace/src").chmod(0o2775)
    layers = images.busybox_layer(), *(images.tree_layer(top / name, name) for name in ("root", "workspace"))
    (top / "node").write_text("#!/bin/sh\necho $NODE_EXTRA_CA_CERTS\n")
    (top / "node").chmod(0o755)
    layers += (images.layer(programs={"bin/node": top / "node"}),)
    layout = images.write_layout(top / "layout", *layers, Env=["PATH=/root/.tools/bin:/bin"], WorkingDir="/workspace")
    stockade.ok("image", "pull", reference := registry.push(layout, "benchmark:v1"), env=registry.login())
    return reference


@pytest.mark.slow
def test_an_images_tools_under_root_run(stockade, benchmark_image):
    result = stockade("run", "--rm", "--image", benchmark_image, "--", "solve")
    if lab.VARIANT == "cluster":  # The node unpacks the image, and keeps its modes.
        assert (result.returncode, "chmod -R a+rX /root" in result.stderr) == (126, True)
    else:
        assert (result.returncode, result.stdout) == (0, "solved\n")


@pytest.mark.slow
def test_an_images_own_workspace_is_there_and_writable(new_box, benchmark_image):
    script = "echo done >> src/task; cp -a src copy; cat /workspace/copy/task"
    assert output(new_box(image=benchmark_image), script) == "open\ndone"


@pytest.mark.slow
def test_an_images_node_gets_the_roots_in_any_environment(new_box, busybox_image, benchmark_image):
    assert output(new_box(image=benchmark_image), 'env -i PATH="$PATH" node') == "/etc/ssl/certs/ca-certificates.crt"
    assert new_box(image=busybox_image).exec("command -v node").exit_code != 0


def test_writable_names_a_folder_that_the_image_lacks(stockade, busybox_image):
    result = stockade("run", "--rm", "--image", busybox_image, "--writable", "/testbed")
    assert result.returncode == 125
    assert "--writable /testbed: the image has no such folder" in result.stderr


@pytest.mark.slow
def test_an_image_of_one_static_file_gets_the_whole_harness(stockade, new_box, registry, internet, tmp_path):
    layout = images.write_layout(tmp_path / "layout", images.layer(programs={"wget": images.BUSYBOX}))
    stockade.ok("image", "pull", reference := registry.push(layout, "static:v1"), env=registry.login())
    box = new_box(image=reference, allow=["api.example.com"])
    if lab.VARIANT == "gvisor":  # There, read(2) on a socket does not wait, so wget gives up on an unanswered request.
        internet.route("/unanswered", lambda *_: True)
        fetched = box.exec(["/wget", "-qO-", "http://api.example.com/unanswered"], timeout=30)
        assert (fetched.exit_code, fetched.stdout) == (1, b"")
        assert b"error getting response: Resource temporarily unavailable" in fetched.stderr
        eventually(lambda: internet.requests)
    else:
        fetched = box.exec(["/wget", "-qO-", "http://api.example.com/"])
        assert (fetched.exit_code, fetched.stdout) == (0, b"ok\n")
    assert box.exec(["/wget", "-qO-", "http://other.example.com/"]).exit_code != 0
    assert [request.host for request in internet.requests] == ["api.example.com"]
    assert box.info()["ca_certificate"].encode() in box.read_file("/etc/ssl/certs/ca-certificates.crt")
    box.write_file("note", "copied with no shell or tar in the image")
    box.copy_out("/workspace/note", tmp_path)
    assert (tmp_path / "note").read_text() == "copied with no shell or tar in the image"


@pytest.mark.slow
@pytest.mark.not_on("cluster", reason="the node's runtime refuses this image")
def test_the_images_links_do_not_redirect_the_harness(stockade, new_box, registry, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    links = dict.fromkeys(("etc", "tmp", "home", "workspace", ".stockade"), str(outside))
    layout = images.write_layout(
        tmp_path / "layout", images.busybox_layer(), images.layer(links=links), WorkingDir="/new"
    )
    stockade.ok("image", "pull", reference := registry.push(layout, "links:v1"), env=registry.login())
    assert output(new_box(image=reference), "touch /tmp/a ~/b /workspace/c && id -un && pwd") == "sandbox\n/new"
    assert list(outside.iterdir()) == []


@pytest.mark.slow
def test_roots_testbed_in_a_debian_image_can_be_patched_installed_and_tested(
    stockade, new_box, registry, plain_box, internet, tmp_path
):
    plain_box.write_file("testbed/sums.py", "def add(a, b):\n    return a - b\n")
    plain_box.write_file("testbed/setup.py", "import setuptools\nsetuptools.setup(name='sums', py_modules=['sums'])\n")
    plain_box.write_file("testbed/tests/test_sums.py", "import sums\ndef test_add():\n    assert sums.add(1, 2) == 3\n")
    git = "git -c user.name=test -c user.email=test@example.com"
    output(plain_box, f"cd testbed && git init -q && git add . && {git} commit -qm first")
    plain_box.copy_out("testbed", tmp_path)
    layers = images.debian_layer(), images.tree_layer(tmp_path / "testbed", "testbed")
    layout = images.write_layout(tmp_path / "layout", *layers, WorkingDir="/testbed")
    stockade.ok("image", "pull", reference := registry.push(layout, "debian:v1"), env=registry.login(), timeout=150)

    assert new_box(image=reference).exec("git apply", stdin=PATCH).exit_code != 0
    box = new_box(image=reference, writable=["/testbed"], allow=["api.example.com"])
    output(box, "pip install --no-index --no-build-isolation -e .")
    assert b"1 failed" in box.exec("pytest-3 -q").stdout
    output(box, "git apply", stdin=PATCH)
    assert "1 passed" in output(box, "pytest-3 -q")
    assert output(box, "python3 -c 'import sums; print(sums.__file__)'", workdir="/") == "/testbed/sums.py"
    assert output(box, f"{git} commit -qam fix && git log --format=%s") == "fix\nfirst"
    fetch = "from urllib.request import urlopen; print(urlopen('https://api.example.com/').status)"
    assert output(box, ["python3", "-c", fetch]) == "200"
