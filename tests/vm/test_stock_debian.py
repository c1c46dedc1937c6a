"""The README's steps on a stock Debian 13: systemd, cgroup v2 alone, AppArmor and the distribution's kernel."""

import json
import re

import pytest

from vm.machine import SOURCE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(0)]  # Each command has a time-out of its own.

both_users = pytest.mark.parametrize("user", ["alice", "root"])


def server_pid(machine, user):
    return json.loads(machine.ok("stockade server status --json", user))["pid"]


def cgroup_of(machine, pid):
    return machine.ok(f"cut -d: -f3 /proc/{pid}/cgroup").strip()


def test_verify_names_all_that_is_missing_in_one_command(lacks):
    assert [row["status"] for row in lacks.values()] == ["fail", "fail"]
    assert lacks["alice"]["detail"].endswith("sudo apt-get install crun nftables catatonit busybox-static skopeo umoci")
    assert "run: apt-get install runc" in lacks["root"]["detail"]


@both_users
def test_a_sandbox_is_held_to_its_memory_limit_beneath_the_servers_own_cgroup(machine, user):
    machine.ok("stockade sandbox create --name small --memory 96Mi", user)
    take = "stockade exec small -- python3 -c 'print(len(bytes([1]) * ({} << 20)) >> 20)'"

    assert machine.ok(take.format(20), user) == "20\n"
    killed = machine.run(take.format(200), user)
    assert (killed.returncode, "memory" in killed.stderr) == (137, True), killed.stderr
    scope = re.fullmatch(r"(.*/stockade-\w+\.scope)/server", cgroup_of(machine, server_pid(machine, user)))[1]
    limits = machine.ok(f"cd /sys/fs/cgroup{scope}/stockade-all-*/stockade-*; cat memory.max pids.max cpu.max")
    assert limits.splitlines() == [str(96 << 20), "1024", "200000 100000"]


@both_users
def test_the_first_example_keeps_its_promises(machine, user):
    result = machine.run(f"PYTHONPATH={SOURCE}/tests /srv/lab/bin/python -m vm.first_example {user}")

    assert result.stdout == "[]\n", result.stderr


@both_users
def test_verify_passes_every_row(machine, user):
    """Its probes need an address beyond the loopback, and this machine has no network device."""
    machine.ok("ip link show spare || ip link add spare up type veth peer name spare-end; ip link set spare-end up")
    machine.ok("ip address replace 198.19.0.1/32 dev spare; ip address replace 2001:db8:2::1/128 dev spare nodad")

    rows = json.loads(machine.run("stockade verify --json", user).stdout)

    assert not (others := [row for row in rows if row["status"] != "pass"]), json.dumps(others)
    assert {"cpu limit", "pids limit", "memory limit"} < {row["guarantee"] for row in rows}


@pytest.mark.parametrize(
    ("user", "systemctl", "folder"),
    [("alice", "systemctl --user", "~/.config/systemd/user"), ("root", "systemctl", "/etc/systemd/system")],
)
def test_a_sandbox_outlives_a_restart_of_the_unit_and_a_change_of_server(machine, user, systemctl, folder):
    def serving(verb):
        machine.ok(f"{systemctl} {verb} stockade; until stockade server status; do sleep 3; done", user, timeout=600)

    machine.ok("stockade sandbox create --name earlier -- sleep infinity; stockade server stop", user)
    machine.ok(f"install -Dt {folder} -m 644 {SOURCE}/deploy/systemd/stockade.service", user)
    serving("enable --now")
    machine.ok("stockade sandbox create --name later --memory 96Mi; stockade exec later -- touch /tmp/mark", user)
    serving("restart")

    own = cgroup_of(machine, server_pid(machine, user))
    assert own.endswith("/stockade.service/server")
    assert machine.ok(f"cat /sys/fs/cgroup{own}/../stockade-all-*/stockade-*/memory.max") == f"{96 << 20}\n"
    assert machine.ok("stockade exec later -- ls /tmp; stockade exec earlier -- pgrep -c sleep", user) == "mark\n1\n"
    machine.ok(f"stockade sandbox delete earlier later; {systemctl} disable --now stockade", user)


def test_the_apparmor_profile_loads_and_covers_the_server_and_no_other_python(machine):
    """Only Ubuntu's kernel has the restriction that the profile lifts."""
    machine.ok(f"apparmor_parser -r {SOURCE}/src/stockade/linux/stockade.apparmor")
    label = "/proc/{}/attr/apparmor/current"

    assert machine.ok("stockade server stop; stockade run --rm -- echo ran", "alice") == "ran\n"
    assert machine.ok(f"cat {label.format(server_pid(machine, 'alice'))}") == "stockade (unconfined)\n"
    assert machine.ok(f"python3 -c 'print(open(\"{label.format('self')}\").read())'", "alice").strip() == "unconfined"


def test_a_stopped_sandbox_and_its_volume_survive_a_reboot(machine):
    for user in ("alice", "root"):
        machine.ok("stockade sandbox create --name kept --volume data:/data", user)
        machine.ok(f"stockade exec kept -- sh -c 'echo {user} >/data/note'; stockade sandbox stop kept", user)
        machine.ok("stockade sandbox create --name running", user)

    machine.reboot()

    for user in ("alice", "root"):
        states = {each["name"]: each["state"] for each in json.loads(machine.ok("stockade sandbox list --json", user))}
        assert (states["kept"], states["running"]) == ("stopped", "stopped")
        machine.ok("stockade sandbox start kept", user)
        assert machine.ok("stockade exec kept -- cat /data/note", user) == f"{user}\n"
        machine.ok("stockade audit verify", user)
