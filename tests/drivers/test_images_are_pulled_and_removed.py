import base64
import contextlib
import json
import random
import re
import select
import signal
import socket
import threading

import pytest

import lab
from lab import images
from lab.registry import HOST, PASSWORD, PORT, USER
from lab.sdk import output

RELAY_PORT = PORT + 1


@pytest.fixture
def publish(registry, tmp_path):
    """Pushes an image whose file /content holds the given bytes."""

    def push(name, content, **settings):
        layers = images.busybox_layer(), images.layer({"content": content})
        return registry.push(images.write_layout(tmp_path / "layout", *layers, **settings), name)

    return push


def listed(install):
    return {each["reference"]: each["digest"] for each in install.json("image", "list")}


@pytest.mark.slow
def test_a_pull_needs_the_callers_login_and_shows_progress(stockade, registry, publish):
    reference = publish("private:v1", "private")
    for login in ({"REGISTRY_AUTH_FILE": "/nonexistent"}, registry.login(password="wrong")):
        refused = stockade("image", "pull", reference, env=login)
        assert refused.returncode == 1
        assert "docker login" in refused.stderr
    assert reference not in listed(stockade)

    result = stockade.sh("cat /content", "--image", reference, env=registry.login())
    assert result.stdout == "private"
    assert f"pulling {reference}: {'looking it up' if lab.VARIANT == 'cluster' else 'unpacking'}" in result.stderr
    assert stockade.sh("cat /content", "--image", reference).stderr == ""
    secrets = PASSWORD, base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    assert not any(each in stockade.ok("audit", "--json") for each in secrets)


@pytest.mark.slow
def test_a_login_can_come_from_dockers_credential_helper(stockade, publish, tmp_path):
    (helper := tmp_path / "docker-credential-lab").write_text(
        f"#!/bin/sh\necho '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'\n"
    )
    helper.chmod(0o755)
    (tmp_path / "config.json").write_text(json.dumps({"auths": {f"{HOST}:{PORT}": {}}, "credsStore": "lab"}))
    env = {"DOCKER_CONFIG": tmp_path, "PATH": f"{tmp_path}:{stockade.env['PATH']}"}
    assert stockade.ok("image", "pull", publish("helped:v1", "helped"), env=env).startswith("sha256:")


@pytest.mark.slow
def test_a_moved_tag_is_followed_on_pull_and_a_sandbox_keeps_its_digest(stockade, new_box, registry, publish):
    first = stockade.ok("image", "pull", reference := publish("moving:v1", "one"), env=registry.login()).strip()
    old = new_box(image=reference)
    stockade.ok("image", "pull", publish("moving:v1", "two"), env=registry.login())
    assert output(new_box(image=reference), "cat /content") == "two"
    old.stop()
    old.start()
    assert (output(old, "cat /content"), old.info()["image_digest"]) == ("one", first)
    assert first in next(each for each in old.audit() if each["action"] == "sandbox.create")["detail"]
    by_digest = stockade.sh("cat /content", "--image", f"{HOST}:{PORT}/moving@{first}", env=registry.login())
    assert by_digest.stdout == "one"


@pytest.mark.slow
def test_delete_and_prune_spare_an_image_in_use(fresh_stockade, registry, publish):
    install = fresh_stockade(env=registry.login())
    used, unused = publish("used:v1", "used"), publish("unused:v1", "unused")
    install.ok("image", "pull", unused)
    install.ok("sandbox", "create", "--name", "user", "--image", used)
    assert "the sandbox user uses" in install("image", "delete", used).stderr
    assert [each["reference"] for each in install.json("image", "prune")] == [unused]
    assert install.ok("exec", "user", "--", "cat", "/content") == "used"
    install.ok("sandbox", "delete", "user")
    install.ok("image", "delete", used)
    assert listed(install) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "advice"),
    [
        (f"{HOST}:{PORT}/absent:v1", "check its name and tag"),
        ("self-signed.example.com/tool:v1", "extraCa" if lab.VARIANT == "cluster" else "STOCKADE_EXTRA_CA"),
        ("Not An Image", "is not an image"),
    ],
)
def test_a_failed_pull_says_what_to_do(stockade, registry, reference, advice):
    result = stockade("run", "--rm", "--image", reference, env=registry.login())
    assert result.returncode == 125
    assert advice in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--format=v2s2", "--dest-compress-format=zstd"])
def test_dockers_format_and_zstd_layers_are_read(stockade, registry, tmp_path, option):
    layout = images.write_layout(tmp_path, images.busybox_layer(), images.layer({"content": option}))
    reference = registry.push(layout, f"{option.rpartition('=')[2]}:v1", option)
    assert stockade.sh("cat /content", "--image", reference, env=registry.login()).stdout == option


@pytest.mark.slow
def test_of_an_image_for_several_machines_the_right_one_runs(stockade, registry, tmp_path):
    manifests = []
    for each in ("s390x", images.ARCHITECTURE):
        layout = images.write_layout(tmp_path, images.busybox_layer(), architecture=each, Cmd=["/bin/echo", each])
        [manifest] = json.loads((tmp_path / "index.json").read_text())["manifests"]
        manifests.append(manifest | {"annotations": {}, "platform": {"os": "linux", "architecture": each}})
    images.tag(tmp_path, images.blob(tmp_path, "index.v1+json", {"schemaVersion": 2, "manifests": manifests}))
    reference = registry.push(layout, "several:v1", "--all")
    assert stockade.ok("run", "--rm", "--image", reference, env=registry.login()) == f"{images.ARCHITECTURE}\n"


@pytest.mark.slow
def test_an_image_for_another_machine_is_refused(stockade, registry, publish):
    result = stockade("image", "pull", reference := publish("other:v1", "", architecture="s390x"), env=registry.login())
    assert "is for 's390x'" in result.stderr
    assert reference not in listed(stockade)


@pytest.mark.slow
@pytest.mark.not_on("cluster", reason="the node fetches the layers")
def test_an_interrupted_pull_leaves_nothing_broken(stockade, registry, internet, publish):
    publish("large:v1", random.Random(0).randbytes(8_000_000))
    reference, login, flowing = f"{HOST}:{RELAY_PORT}/large:v1", registry.login(RELAY_PORT), threading.Event()

    def relay(client):
        """Stalls in the middle of the large layer."""
        with contextlib.suppress(OSError), socket.create_connection((lab.ORIGIN_V4, PORT)) as origin:
            other, moved = {client: origin, origin: client}, 0
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)
                if (moved := moved + len(data)) > 4_000_000:
                    flowing.wait(60)

    internet.listen(RELAY_PORT, relay)
    with stockade.popen("image", "pull", reference, env=login) as pull:
        assert any(re.search(r"downloaded \d\.\d of 9\.\d MB \(\d\d?%\)", line) for line in pull.stderr)
        pull.send_signal(signal.SIGINT)
    assert pull.returncode == 130
    assert reference not in listed(stockade)
    flowing.set()
    assert stockade.sh("wc -c < /content", "--image", reference, env=login).stdout == "8000000\n"
