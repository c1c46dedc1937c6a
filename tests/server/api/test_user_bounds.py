from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from lab import images
from lab.registry import HOST


@pytest.fixture(scope="module")
def reference(registry, tmp_path_factory):
    layers = images.busybox_layer(), images.layer({"content": "the team's"})
    return registry.push(images.write_layout(tmp_path_factory.mktemp("layout"), *layers), "team:v1")


@pytest.mark.slow
def test_a_users_sandboxes_are_bounded_also_when_asked_for_at_once(remote):
    eager = remote.caller("eager")
    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda _: eager.request("POST", "/v1/sandboxes", {}), range(6)))
    assert sorted(status for status, _ in replies) == [201] * 3 + [403] * 3
    eager.ok("sandbox", "delete", *(body["name"] for status, body in replies if status == 201))
    eager.ok("run", "--rm", "--", "true")


@pytest.mark.slow
def test_only_an_admin_reaches_the_hosts_files(admin, alice, tmp_path):
    layout = images.write_layout(tmp_path / "layout", images.busybox_layer())
    on_the_server = {"workspace": str(tmp_path / "layout")}  # A remote admin's workspace is their own folder too.
    assert [each.request("POST", "/v1/sandboxes", on_the_server)[0] for each in (alice, admin)] == [403, 400]
    for options in (
        {"mounts": [str(tmp_path / "layout")]},
        {"writable": ["/usr/share"]},
        {"image": layout},
    ):
        assert alice.request("POST", "/v1/sandboxes", options)[0] == 403
        status, view = admin.request("POST", "/v1/sandboxes", options)
        assert status == 201
        admin.request("DELETE", f"/v1/sandboxes/{view['id']}")
    for each in (layout, "oci-archive:/absent", "docker-archive:/absent"):
        assert alice.request("POST", "/v1/images", {"reference": each})[0] == 403
        assert alice.request("GET", f"/v1/images?reference={each}")[0] == 403


@pytest.mark.slow
def test_a_users_pull_is_their_own(alice, bob, registry, reference):
    assert alice.sh("cat /content", "--image", reference, env=registry.login()).stdout == "the team's"
    assert bob.json("image", "list") == []
    assert "docker login" in bob.sh("cat /content", "--image", reference).stderr
    assert bob.json("image", "prune") == []
    assert [each["reference"] for each in alice.json("image", "prune")] == [reference]


@pytest.mark.slow
def test_a_users_build_is_their_own_and_takes_no_registrys_name(alice, bob, registry, reference):
    def build(caller, tag, text, base=reference):
        script = f"echo {text} > /content"
        return caller("image", "build", "--from", base, "-t", tag, "--", "sh", "-c", script, env=registry.login())

    assert [build(alice, "tools", "hers").returncode, build(bob, "tools", "his").returncode] == [0, 0]
    assert [each.sh("cat /content", "--image", "tools").stdout for each in (alice, bob)] == ["hers\n", "his\n"]
    request = {"image": reference, "setup": "cat /proc/sys/kernel/random/uuid > /content"}
    views = [each.request("POST", "/v1/sandboxes", request)[1] for each in (alice, alice, bob)]
    assert views[0]["image_digest"] == views[1]["image_digest"] != views[2]["image_digest"]
    for caller, view in zip((alice, alice, bob), views, strict=True):
        caller.request("DELETE", f"/v1/sandboxes/{view['id']}")
    for tag in (reference, "team/tools", "host", views[0]["image"]):
        assert b"cannot name a built image" in alice.request("POST", "/v1/images/build", {"tag": tag})[1]
    assert b"that you have built" in alice.request("POST", "/v1/images", {"reference": "tools"})[1]
    assert b"is never pulled" in alice.request("POST", "/v1/images", {"reference": f"setup-{'0' * 24}"})[1]
    assert "only an admin can build on the host image" in build(alice, "tools", "hers", "host").stderr
    with_volume = {"tag": "tools", "image": reference, "command": ["true"], "volumes": ["data:/data"]}
    assert b"does not take `volumes`" in alice.request("POST", "/v1/images/build", with_volume)[1]
    assert [len(each.json("image", "prune")) for each in (alice, bob)] == [3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("address", [lab.LINK_LOCAL_MOCK, lab.HOST_V4])
def test_a_users_pull_does_not_dial_what_the_guard_refuses(alice, registry, reference, internet, address):
    internet.resolver.set(HOST, address)
    for refused in (reference, f"{address}:8443/tool:v1"):
        logged = registry.log_file.read_text()
        result = alice("image", "pull", refused, env=registry.login())
        assert (result.returncode, "address guard" in result.stderr) == (1, True)
        assert alice.audit("--denied")[-1]["reason"] == "address-guard"
        assert (registry.log_file.read_text(), internet.connections) == (logged, [])


@pytest.mark.slow
def test_an_admins_pull_is_not_bound_by_the_guard(admin, registry, reference, internet):
    internet.resolver.set(HOST, lab.LINK_LOCAL_MOCK)
    assert admin.ok("image", "pull", reference, env=registry.login()).startswith("sha256:")


@pytest.mark.slow
def test_a_registry_cannot_redirect_a_users_pull_past_the_guard(alice, internet):
    def pull_redirected_to(address):
        moved = lab.response(b"", 307, [("Location", f"https://{address}/moved")])
        internet.route("/v2/tool/manifests/v1", lambda _, sock: sock.sendall(moved))
        assert alice("image", "pull", "mirror.example.com/tool:v1").returncode == 1
        return {each.address for each in internet.requests if each.path == "/moved"}

    assert pull_redirected_to(lab.LINK_LOCAL_MOCK) == set()
    assert pull_redirected_to(lab.OTHER_V4) == {lab.OTHER_V4}
