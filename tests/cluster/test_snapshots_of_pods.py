"""What a cluster adds to tests/drivers/test_snapshots.py: several servers, and their loss."""

import contextlib

import pytest

from lab import sdk
from lab.project import REPOSITORY, Project
from lab.sdk import output
from lab.waiting import eventually
from stockade import InvalidInput

pytestmark = pytest.mark.slow

PIECES = "SELECT count(*) FROM archive_pieces"


def test_a_users_snapshot_is_theirs_at_every_server(stockade, servers):
    alice, bob = ({"STOCKADE_TOKEN": stockade.json("token", "create", each)["token"]} for each in ("alice", "bob"))
    one, other = (each | alice for each in servers)
    stockade.ok("sandbox", "create", "--name", "source", env=one)
    stockade.ok("exec", "source", "--", "sh", "-c", "head -c 5M /dev/urandom >file; md5sum file >sum", env=one)
    stockade.ok("sandbox", "snapshot", "source", "base", env=other)
    assert [len(stockade.json("snapshot", "list", env=each)) for each in (one, other, bob)] == [1, 1, 0]
    assert "there is no snapshot" in stockade("sandbox", "create", "--from", "base", env=bob).stderr
    stockade.ok("sandbox", "create", "--name", "child", "--from", "base", env=other)
    stockade.ok("snapshot", "delete", "base", env=one)
    stockade.ok("sandbox", "delete", "source", env=one)
    for verb in ("stop", "start"):
        stockade.ok("sandbox", verb, "child", env=one)
    stockade.ok("exec", "child", "--", "md5sum", "-c", "sum", env=one)
    stockade.ok("sandbox", "delete", "child", env=one)
    assert stockade.sql(PIECES) == ["0"]


def test_a_snapshot_outlasts_the_servers_and_a_source_runs_on_when_they_die_in_another(stockade, cluster, new_box):
    source = new_box(command="while :; do date +%N >/tmp/tick; sleep 0.1; done")
    output(source, "head -c 40M /dev/urandom >kept; md5sum kept >sum")
    source.snapshot("whole")
    before, pods = stockade.sql(PIECES), stockade.pods("server")
    output(source, "head -c 500M /dev/zero >large")
    with stockade.popen("sandbox", "snapshot", source.name, "torn") as taking:
        eventually(lambda: stockade.sql(PIECES) != before)
        for pod in pods:
            cluster.signal(pod, "server", "KILL")
        assert taking.wait() == 1
    stockade.await_health()
    output(source, 'was=$(cat /tmp/tick); while [ "$(cat /tmp/tick)" = "$was" ]; do :; done', timeout=90)
    assert [each["name"] for each in stockade.json("snapshot", "list")] == ["whole"]
    assert stockade.sql(PIECES) == before
    with stockade.popen("sandbox", "snapshot", source.name, "torn") as taking:
        eventually(lambda: stockade.sql(PIECES) != before)
        source.delete()
        assert (taking.wait(), stockade.sql(PIECES)) == (1, before)
    with pytest.raises(InvalidInput, match="over --disk"):
        new_box(snapshot="whole", disk="32Mi")
    output(new_box(snapshot="whole"), "md5sum -c sum")
    stockade.ok("snapshot", "delete", "whole")


def test_a_fork_has_a_clients_workspace_and_writes_nothing_back(stockade):
    with contextlib.closing(Project(stockade)) as project:
        project.sh(REPOSITORY + "echo TOKEN=the-real-token-0123456789 >.env")
        parent = sdk.create(
            stockade, workspace=project.path, secrets={"TOKEN@api.example.com": "the-real-token-0123456789"}
        )
        place = output(parent, "pwd")
        with parent.fork()[0] as child:
            parent.delete()
            before = project.files(), project.git_state()
            assert output(child, 'pwd; test "$(cat .env)" = "TOKEN=$TOKEN"') == place
            output(child, "echo changed >src/a.txt; git commit -qam second; git fsck")
            assert output(child, "git log --format=%s").split() == ["second", "first"]
        assert (project.files(), project.git_state()) == before
