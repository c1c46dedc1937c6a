import shutil
import subprocess
from pathlib import Path

import pytest

from stockade.linux import harness

pytestmark = pytest.mark.slow
PROGRAM = Path(__file__).resolve().with_name("programs") / "Fetch.java"
OWN = "the store that it came with"


@pytest.fixture(scope="module")
def jdk(tmp_path_factory):
    """A copy of the system's that links to nothing and carries its own store, as a downloaded one does."""
    folder = tmp_path_factory.mktemp("toolchain") / "jdk"
    system = Path("/usr/bin/javac").resolve().parents[1]
    for part in ("bin", "conf", "lib"):
        shutil.copytree(system / part, folder / part, ignore=shutil.ignore_patterns("src.zip"))
    (folder / "lib/security/cacerts").write_text(OWN)
    subprocess.run(["/usr/bin/javac", "-d", folder / "classes", PROGRAM], check=True)
    yield folder
    shutil.rmtree(folder)


def image_of(folder, fill, *env):
    """An OCI image of what `fill(root)` puts there."""
    for step in (["init", "--layout", "oci"], ["new", "--image", "oci:x"], ["unpack", "--image", "oci:x", "bundle"]):
        subprocess.run(["umoci", *step], cwd=folder, check=True)
    fill(folder / "bundle/rootfs")
    subprocess.run(["umoci", "repack", "--image", "oci:x", "bundle"], cwd=folder, check=True)
    subprocess.run(["umoci", "config", "--image", "oci:x", *(f"--config.env={e}" for e in env)], cwd=folder, check=True)
    return f"oci:{folder}/oci:x"


def place(root, path):
    (file := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
    return file


def test_store_holds_the_bundle_and_opens_with_the_usual_password(box):
    listed = box.ok("keytool -list -rfc -cacerts -storepass changeit")
    bundle = box.ok("cat $SSL_CERT_FILE")
    bodies = [
        {"".join(block.split("-----END")[0].split()) for block in text.split("BEGIN")[1:]} for text in (listed, bundle)
    ]
    assert bodies[0] == bodies[1]
    assert len(bodies[0]) > 100


def test_java_is_silent_and_trusts_a_direct_host(box, internet):
    result = box.sh("java $PROGRAMS/Fetch.java https://direct.example.com/", timeout=150)
    assert (result.stdout.split(), result.stderr) == (["HTTP_1_1", "ok"], "")
    assert [each.sni for each in internet.requests] == ["direct.example.com"]


@pytest.mark.not_on("cluster", reason="it refuses --mount")
def test_mounted_jdk_with_its_own_store(make_box, jdk, internet, echo, real):
    with make_box("--mount", jdk) as box:
        output = box.ok(f"command -v java; java -cp {jdk}/classes Fetch {echo}")
    assert output.split() == [f"{jdk}/bin/java", "HTTP_2", "Bearer", box.placeholder]
    assert [each.header("Authorization") for each in internet.requests] == [f"Bearer {real}"]
    assert (jdk / "lib/security/cacerts").read_text() == OWN


@pytest.mark.not_on("cluster", reason="it refuses an image from a file")
def test_every_store_of_an_image_is_replaced_and_no_link_is_followed(stockade, tmp_path):
    stores = [
        "/opt/java/openjdk/lib/security/cacerts",
        "/usr/lib/jvm/java-8/jre/lib/security/cacerts",
        "/named/by/variable/lib/security/cacerts",
        "/etc/pki/ca-trust/extracted/java/cacerts",
    ]

    def fill(root):
        shutil.copy("/bin/busybox", place(root, "/bin/sh"))
        for path in (*stores, "/elsewhere/lib/security/cacerts"):
            place(root, path).write_text(OWN)
        place(root, "/opt/linked").symlink_to("../elsewhere")
        place(root, "/opt/odd/lib/security/cacerts").mkdir()

    image = image_of(tmp_path, fill, "JAVA_HOME=/named/by/variable")
    script = f"for each in {' '.join(stores)}; do cmp $each {harness.JAVA_STORE}; done; cat /elsewhere/lib/*/cacerts"
    result = stockade.sh(script, "--image", image)
    assert (result.stdout, result.returncode) == (OWN, 0), result.stderr
    assert "cmp" not in result.stderr


@pytest.mark.parametrize("named", ["/workspace", "//workspace/."])
def test_store_in_the_workspace_is_left_alone(stockade, tmp_path, named):
    place(tmp_path, "lib/security/cacerts").write_text(OWN)
    result = stockade.sh("cat lib/security/cacerts", "--workspace", tmp_path, "-e", f"JAVA_HOME={named}")
    assert result.stdout == OWN
