"""Whichever replica is asked, the answer is the same."""

import pytest

from lab.cluster import QUOTA
from lab.sdk import output
from lab.waiting import eventually
from stockade.install.chart import SIDECAR_PORT

pytestmark = pytest.mark.slow


def test_a_halt_or_a_new_policy_is_in_force_at_every_gateway_when_the_command_returns(
    stockade, new_box, servers, tmp_path, curl_at_each_gateway
):
    for verb in ("allow", "deny"):
        (tmp_path / verb).write_text(f"rules: [{{{verb}: api.example.com}}]")
    stockade.ok("policy", "set", "replicated", tmp_path / "allow")
    gateways = curl_at_each_gateway(new_box(policy="replicated"))

    def passes():
        return [curl("-f", "https://api.example.com/").returncode == 0 for curl in gateways]

    for server in servers:
        for off, on in (
            (["halt"], ["resume"]),
            (["policy", "set", "replicated", tmp_path / "deny"], ["policy", "set", "replicated", tmp_path / "allow"]),
        ):
            stockade.ok(*off, env=server)
            assert passes() == [False, False]
            stockade.ok(*on, env=server)
            assert passes() == [True, True]
    assert stockade.json("audit", "verify")["ok"]


def test_a_halt_refuses_lookups_and_leaves_the_sidecar_its_link(stockade, new_box):
    """Else every sidecar of the cluster would connect again at once."""
    box = new_box(allow=["api.example.com"])

    def links():
        rows = map(str.split, output(box, "cat /proc/net/tcp").splitlines())
        return {row[1] for row in rows if row[2].endswith(f":{SIDECAR_PORT:04X}") and row[3] == "01"}

    def resolves():
        return box.exec("getent ahostsv4 api.example.com").exit_code == 0

    assert resolves()
    [link] = links()
    stockade.ok("halt")
    try:
        assert not resolves()
    finally:
        stockade.ok("resume")
    assert (resolves(), links()) == (True, {link})


def test_each_server_serves_the_others_sandboxes_and_a_timer_fires_once(stockade, servers):
    names = [stockade.ok("sandbox", "create", env=each).strip() for each in servers]
    for name, other in zip(names, reversed(servers), strict=True):
        assert stockade.ok("exec", name, "--", "cat", input="here", env=other) == "here"
        stockade.ok("sandbox", "update", name, "--auto-stop", "1s", env=other)
    for name in names:
        eventually(lambda name=name: stockade.json("sandbox", "get", name)["state"] == "stopped")
    for name in names:
        assert [each.get("action") for each in stockade.audit("--sandbox", name)].count("sandbox.stop") == 1
    stockade.ok("sandbox", "delete", *names)


def test_requests_that_race_at_two_servers_get_no_more_than_the_quota(stockade, servers):
    token = {"STOCKADE_TOKEN": stockade.json("token", "create", "racer", "--role", "user")["token"]}
    racing = [stockade.popen("sandbox", "create", env=each | token) for each in servers * (QUOTA + 1)]
    names, errors = zip(*(each.communicate() for each in racing), strict=True)
    made = "".join(names).split()
    stockade.ok("sandbox", "delete", *made)

    assert (len(made), sum("STOCKADE_MAX_SANDBOXES" in each for each in errors)) == (QUOTA, QUOTA + 2)


def test_no_command_stops_one_replica(stockade):
    refused = stockade("server", "stop")
    assert (refused.returncode, "kubectl" in refused.stderr) == (1, True)
