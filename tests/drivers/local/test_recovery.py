import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from lab import sdk
from lab.patching import patched
from lab.sdk import output
from lab.visitor import PORT, SERVING, visit
from lab.waiting import eventually
from stockade import Sandbox

pytestmark = pytest.mark.slow

SECRET = {"TOKEN@api.example.com": "the-real-token"}
FETCH = 'curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/'
# Each request has a path of its own, and so a record of its own.
TRAFFIC = """
import http.client, itertools, os, time
for number in itertools.count():
    try:
        if number % 20 == 0:
            origin = http.client.HTTPSConnection("api.example.com", timeout=2)
        origin.request("GET", f"/n/{number}", headers={"Authorization": "Bearer " + os.environ["TOKEN"]})
        origin.getresponse().read()
    except (OSError, http.client.HTTPException):
        origin.close()
        time.sleep(0.02)
"""


def restart(install):
    """Any command starts the server."""
    return {each["name"]: each for each in install.json("sandbox", "list")}


def status(install):
    return install.json("server", "status")


def flows(internet):
    count = len(internet.requests)
    return eventually(lambda: len(internet.requests) > count + 30)


def assert_each_injection_has_its_record(install, internet):
    injected = {each.path for each in internet.requests if each.header("Authorization") == "Bearer the-real-token"}
    recorded = [each["path"] for each in install.audit() if each.get("credentials")]
    assert injected
    assert injected <= set(recorded)
    assert len(recorded) == len(set(recorded))
    assert install.json("audit", "verify")["ok"]


def test_a_killed_server_means_no_egress_until_the_next_adopts_its_sandboxes(fresh_stockade, internet, kill):
    install = fresh_stockade()
    box = sdk.create(install, secrets=SECRET, command=["python3", "-c", TRAFFIC])
    identity = "echo $TOKEN; pgrep -x python3; sha256sum /etc/ssl/certs/ca-certificates.crt"
    before = output(box, identity)
    for _ in range(3):
        flows(internet)
        running = status(install)
        kill(running["pid"])
        eventually(lambda running=running: not any(Path(f"/proc/{pid}").exists() for pid in running["workers"]))
        time.sleep(0.3)  # For the origin to log what was on its way.
        seen = len(internet.requests), len(internet.connections), len(internet.resolver.queries)
        time.sleep(0.7)
        assert (len(internet.requests), len(internet.connections), len(internet.resolver.queries)) == seen
        assert restart(install)[box.name]["state"] == "running"
    flows(internet)
    assert output(box, identity) == before
    assert output(box, FETCH) == "ok"
    box.delete()
    assert_each_injection_has_its_record(install, internet)


def test_a_killed_worker_is_replaced(fresh_stockade, internet, kill):
    install = fresh_stockade()
    box = sdk.create(install, secrets=SECRET, command=["python3", "-c", TRAFFIC])
    for _ in range(4):
        flows(internet)
        kill(*status(install)["workers"])
        time.sleep(0.2)
    flows(internet)
    assert output(box, FETCH) == "ok"
    box.delete()
    assert_each_injection_has_its_record(install, internet)


def test_ports_proxy_urls_logs_and_leases_outlast_the_server(fresh_stockade, kill, leftovers):
    install = fresh_stockade()
    with sdk.pointed_at(install), Sandbox.create(allow=["api.example.com"], **SERVING) as box:
        url, proxy_url = box.url(PORT), box.proxy_url()
        eventually(box.logs)
        kill(status(install)["pid"])
        restart(install)
        assert visit(f"{url}&after")[0] == 200
        eventually(lambda: b"/?after" in box.logs())
        assert subprocess.check_output(["curl", "-sp", "--proxy", proxy_url, "http://api.example.com/"]) == b"ok\n"
        assert len(leftovers(install)) >= 4
    eventually(lambda: leftovers(install) == [])


def test_a_server_killed_while_sandboxes_come_and_go_leaves_none_half_made(fresh_stockade, kill, leftovers):
    install = fresh_stockade()
    for delay in (0, 0.03, 0.08, 0.2):
        old = [sdk.create(install, command="sleep 600", name=f"old-{each}").name for each in range(4)]  # So no spares.
        pid, folders = status(install)["pid"], set((install.home / "sandboxes").iterdir())
        commands = [install.popen("sandbox", "create", "--volume", f"v{each}:/data") for each in range(3)]
        commands += [install.popen("sandbox", "delete", *old[:2]), install.popen("sandbox", "stop", *old[2:])]
        while set((install.home / "sandboxes").iterdir()) <= folders:
            time.sleep(0.001)
        time.sleep(delay)
        kill(pid)
        made = [each.communicate()[0].strip() for each in commands][:3]

        found = restart(install)
        assert {each["state"] for each in found.values()} <= {"running", "stopped"}
        assert all(found[name]["state"] == "running" for name in made if name)
        install.ok("sandbox", "start", *found)
        with sdk.pointed_at(install):
            assert {output(box, "echo works") for box in Sandbox.list()} == {"works"}
        install.ok("sandbox", "delete", *found)
        eventually(lambda: leftovers(install) == [], seconds=10)


@pytest.mark.parametrize(
    ("step", "command"), [("start_time_of", ("create", "--volume", "kept:/data")), ("end", ("delete", "user"))]
)
def test_a_server_that_dies_at_a_volumes_balloon_leaves_it_mounted_nowhere(
    fresh_stockade, leftovers, tmp_path, step, command
):
    (armed := tmp_path / "armed").touch()
    dying = f"""
        import os
        from stockade.drivers.local.files import balloon_holder
        def step(argument, real=balloon_holder.{step}):
            if os.path.exists("{armed}") and "stockade.server" in sys.orig_argv:
                os.unlink("{armed}")
                os._exit(9)
            return real(argument)
        balloon_holder.{step} = step
    """
    install = fresh_stockade(patched(tmp_path / "patch", dying))
    if "user" in command:
        armed.unlink()
        sdk.create(install, name="user", volumes=["kept:/data"])
        armed.touch()

    assert (install("sandbox", *command).returncode, armed.exists()) == (1, False)

    for name in restart(install):
        install.ok("sandbox", "delete", name)
    eventually(lambda: leftovers(install) == [], seconds=10)


def test_after_a_reboot_sandboxes_show_as_stopped_and_start_again(fresh_stockade, kill):
    install = fresh_stockade()
    box = sdk.create(install, secrets=SECRET, volumes=["kept:/data"])
    placeholder = output(box, "echo $TOKEN | tee /data/file")
    state = json.loads((install.home / "runtime" / box.id / "state.json").read_text())
    kill(status(install)["pid"], state["init_process_pid"])
    for folder in map(Path, state["cgroup_paths"].values()):
        if folder.name == f"stockade-{box.id}":
            folder.rmdir()

    view = restart(install)[box.name]
    assert (view["state"], "reboot" in view["cause"]) == ("stopped", True)
    box.start()
    assert output(box, f"cat /data/file; echo $TOKEN; {FETCH}").split() == [placeholder, placeholder, "ok"]


@pytest.mark.parametrize(("with_the_server", "expected"), [(True, "stopped"), (False, "failed")])
def test_a_sandbox_that_a_shutdown_ends_has_not_failed(fresh_stockade, with_the_server, expected):
    install = fresh_stockade()
    box, server = sdk.create(install), status(install)["pid"]
    first = json.loads((install.home / "runtime" / box.id / "state.json").read_text())["init_process_pid"]

    for pid in [first] + [server] * with_the_server:
        os.kill(pid, signal.SIGTERM)

    eventually(lambda: not os.path.exists(f"/proc/{server if with_the_server else first}"))
    eventually(lambda: install.json("sandbox", "get", box.name)["state"] != "running")
    assert install.json("sandbox", "get", box.name)["state"] == expected


def test_a_halt_holds_across_restarts(fresh_stockade, internet, kill):
    install = fresh_stockade()
    box = sdk.create(install, secrets=SECRET, command=["python3", "-c", TRAFFIC])
    flows(internet)
    install.ok("halt")
    time.sleep(0.3)  # For the origin to log what was on its way.
    seen = len(internet.requests)
    for victims in (lambda: status(install)["workers"], lambda: [status(install)["pid"]]):
        kill(*victims())
        restart(install)
        assert [each.reason for each in box.exec(FETCH).denials][:1] == ["halted"]
    assert len(internet.requests) == seen
    install.ok("resume")
    flows(internet)


def test_a_sandbox_whose_first_process_is_killed_shows_as_failed(stockade, new_box, kill):
    box = new_box()
    kill(json.loads((stockade.home / "runtime" / box.id / "state.json").read_text())["init_process_pid"])
    eventually(lambda: box.info()["state"] == "failed")
    box.start()
    assert output(box, "echo again") == "again"
