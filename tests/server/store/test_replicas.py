"""Several servers on one PostgreSQL."""

import asyncio
import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from stockade.model import limits
from stockade.model.errors import Forbidden, InvalidInput
from stockade.model.secret import Secret
from stockade.model.spec import Resources, SandboxSpec, VolumeMount
from stockade.server.store.dialects import Postgres
from stockade.server.store.quota import Quota
from stockade.server.store.replicas import Replica
from stockade.server.store.sandboxes import PolicyChoice, StoredSandbox

BOX = StoredSandbox("id", "box", "owner", SandboxSpec(Resources(1, 1, 1, 1)), PolicyChoice(), 0)
OPEN_STORE = """
import pathlib, sys
from stockade.model.secret import Secret
from stockade.server.store.store import SharedDatabase, Store
print(flush=True)
sys.stdin.read()
Store(pathlib.Path(sys.argv[1]), SharedDatabase(Secret(sys.argv[2].encode()), Secret(b"k" * 32), "one"))
"""


def line(path):
    event = ["http", "allow", "rule", "api.example.com", 443, "GET", path, *[None] * 3, [], *[None] * 3]
    return json.dumps([0, 0, 1, "box", "id", "owner", "digest", *event]).encode() + b"\n"


@pytest.mark.slow
def test_replicas_that_start_at_once_migrate_once(empty_database, postgres, tmp_path):
    argv = [sys.executable, "-c", OPEN_STORE, tmp_path, empty_database]
    starting = [subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for each in starting:
        each.stdout.readline()
    for each in starting:
        each.stdin.close()

    assert [each.wait() for each in starting] == [0, 0, 0]
    assert postgres.execute("SELECT count(*) FROM audit_ends").fetchone() == (1,)


def test_chain_verifies_with_several_writers(pair):
    def write(trail):
        for number in range(40):
            trail.request(number)
            trail.store.spools.drain()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write, pair))

    assert (pair[0].verify().ok, pair[1].verify().records) == (True, 80)


def test_gateways_lines_are_stored_once_whichever_replicas_get_them(pair):
    first, second = (each.store.spools for each in pair)
    assert second.take("gateway", 0, b"") == 0
    size = first.take("gateway", 0, line("/1"))

    assert second.take("gateway", 0, line("/1")) == size
    assert first.take("gateway", 2 * size, line("/3")) == size
    assert second.take("gateway", size, line("/2")) == 2 * size
    assert [each["path"] for each in pair[0].records()] == ["/1", "/2"]


@pytest.mark.parametrize(("most", "volumes"), [(3, 0), (99, limits.VOLUMES_PER_USER - 3)])
def test_replicas_that_race_add_no_more_sandboxes_or_volumes_than_the_quota(pair, most, volumes):
    quota = Quota(most, frozenset(map(str, range(volumes))))

    def add(number):
        spec = replace(BOX.spec, volumes=(VolumeMount(name := f"box-{number}", "/data"),))
        with contextlib.suppress(Forbidden):
            return pair[number % 2].store.sandboxes.add(replace(BOX, id=name, name=name, spec=spec), {}, quota)

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(add, range(12))).count(True) == 3
    assert pair[0].store.sandboxes.add(replace(BOX, owner="another"), {}, quota)


def test_sandbox_changes_hands_only_when_its_replica_is_dead(pair):
    first, second = (each.store for each in pair)
    first.replicas.join(replica := Replica("a", "192.0.2.1", 0))
    second.replicas.join(Replica("b", "192.0.2.2", 0))
    assert (first.sandboxes.add(BOX, {}), second.sandboxes.add(BOX, {})) == (True, False)
    assert (second.sandboxes.claim(9), first.replicas.renew(replica)) == ([], True)

    pair[0].tamper("UPDATE replicas SET until = 0 WHERE id = 'a'")

    assert (second.sandboxes.claim(9), first.replicas.renew(replica)) == ([(BOX, {})], False)
    first.sandboxes.delete(BOX.id)
    assert first.sandboxes.replica_of("box") == "b"


def test_shared_change_is_counted(pair):
    before, _ = pair[1].store.replicas.look()

    pair[0].store.set_setting("halt", "now")

    assert pair[1].store.replicas.look()[0] == before + 1


def test_named_block_has_one_replica_in_it_at_a_time(pair):
    steps = []

    async def visit(trail):
        async with trail.store.database.exclusively("job"):
            steps.append("in")
            await asyncio.sleep(0.1)
            steps.append("out")

    async def both():
        await asyncio.gather(*map(visit, pair))

    asyncio.run(both())

    assert steps == ["in", "out", "in", "out"]


@pytest.mark.parametrize("url", ["mysql://u:hunter2@db.example.com/x", "hunter2", "postgresql://u:hunter2@db:port/x"])
def test_bad_url_is_refused_without_showing_it(url):
    with pytest.raises(InvalidInput, match="must look like") as refusal:
        Postgres(Secret(url.encode()))
    assert "hunter2" not in str(refusal.value)
