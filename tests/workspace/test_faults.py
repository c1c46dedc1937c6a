"""A write-back meets a kill or a full disk: each host file is whole, and no change of the agent's is lost."""

import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

import lab
from lab.project import REPOSITORY, Project
from lab.waiting import eventually

COUNT, SIZE = 300, 20_000
FILL = 'python3 -c \'for n in range({count}): open(f"{folder}/{{n}}", "w").write("{letter}" * {size})\''


def contents(project):
    return [(project / f"data/{number}").read_text() for number in range(COUNT)]


def children(pid, word):
    pids = [each for task in Path(f"/proc/{pid}/task").iterdir() for each in (task / "children").read_text().split()]
    found = []
    for each in pids:
        with contextlib.suppress(OSError):
            found += [int(each)] if word in Path(f"/proc/{each}/cmdline").read_text() else []
    return found


def kill(*pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_SEEDS", 1))))
def test_a_kill_at_a_random_point_of_a_write_back(fresh_stockade, seed):
    chance, stockade = random.Random(seed), fresh_stockade()
    victims = ["server", "host side", "server and host side", "command", "sandbox"]
    with contextlib.closing(Project(stockade)) as project:
        project.sh(f"{REPOSITORY}mkdir data; " + FILL.format(count=COUNT, folder="data", letter="a", size=SIZE))
        for old, new, victim in zip("abcde", "bcdef", chance.sample(victims, len(victims)), strict=True):
            box = project.box()
            server = stockade.json("server", "status")["pid"]
            host_side = children(server, "stockade.workspace")
            assert host_side
            fill = FILL.format(count=COUNT, folder="data/node_modules", letter=new, size=SIZE)
            script = f"mkdir -p data/node_modules; {fill}; git commit -qm {new} --allow-empty; mv data/*/* data; echo"
            with box.popen("sh", "-ec", script + "; sleep 600") as command:
                assert command.stdout.readline() == "\n"
                watched, deadline = project / f"data/{chance.randrange(COUNT)}", time.monotonic() + 30
                while watched.read_text()[0] == old:
                    assert time.monotonic() < deadline
                kill(*[server] * ("server" in victim), *host_side * ("host side" in victim))
                kill(*[command.pid] * (victim == "command"))
                if victim == "sandbox":
                    box.sh("kill -9 -1")
                assert set(contents(project)) <= {old * SIZE, new * SIZE}, victim
                stockade.ok("sandbox", "delete", box.name)
                command.kill()

            assert set(contents(project)) == {new * SIZE}, victim
            assert (project.held(), project.sh("git log -1 --format=%s; find -name '.stockade*'")) == ({}, f"{new}\n")
        project.ok("undo")
        assert set(contents(project)) == {"e" * SIZE}


@contextlib.contextmanager
def small_disk(folder, size):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "small", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
@pytest.mark.not_on("rootless", reason="an ordinary user mounts no small disk")
def test_the_folders_disk_fills_up(fresh_stockade):
    with contextlib.closing(Project(None)) as project, small_disk(project.path, "12m"):
        project.stockade = fresh_stockade()
        os.chown(project.path, *project.owner)
        project.sh(f"{REPOSITORY}mkdir data; " + FILL.format(count=COUNT, folder="data", letter="a", size=SIZE))
        project.sh("head -c 5M /dev/zero > ../big; git config core.x y; mkdir node_modules; cp ../big node_modules")

        fill = FILL.format(count=COUNT, folder="data", letter="b", size=SIZE + 10_000)
        result = project.run(f"{fill}; head -c 100K /dev/urandom > src/a.txt; git commit -qam inside")

        assert set(contents(project)) == {"a" * SIZE, "b" * (SIZE + 10_000)}
        assert "held: " in result.stderr and "the host's disk is full" in project.held().values()
        project.sh("rm node_modules/big")
        project.ok("apply")
        assert set(contents(project)) == {"b" * (SIZE + 10_000)}
        assert project.sh("git fsck; git log -1 --format=%s; git status --short -uno") == "inside\n"
        project.stockade.close()


@pytest.mark.slow
@pytest.mark.not_on("rootless", reason="an ordinary user mounts no small disk")
def test_the_journals_disk_fills_up(internet, tmp_path):
    (tmp_path / "home/folders").mkdir(parents=True)
    (tmp_path / "home").chmod(0o700)
    with (
        small_disk(tmp_path / "home/folders", "64m"),
        contextlib.closing(Project(stockade := lab.Stockade(internet.ca_file, home=tmp_path / "home"))) as project,
        stockade,
    ):
        project.sh("mkdir data; " + FILL.format(count=COUNT, folder="data", letter="a", size=SIZE))
        box = project.box()
        with open(filler := stockade.home / "folders/filler", "wb", buffering=0) as file:
            os.posix_fallocate(file.fileno(), 0, os.statvfs(filler).f_bavail * 4096 - 1_000_000)

        in_place = FILL.replace('"w"', '"r+"')  # The copy is on the full disk too, so this must need no room.
        result = box.sh(in_place.format(count=COUNT, folder="data", letter="b", size=SIZE))

        assert "a" * SIZE in contents(project) and set(contents(project)) <= {"a" * SIZE, "b" * SIZE}
        assert (result.returncode, "workspace: " in result.stderr) == (0, True)
        stockade.ok("sandbox", "delete", box.name)
        filler.unlink()
        project.ok("apply")
        eventually(lambda: set(contents(project)) == {"b" * SIZE})
        project.ok("undo")
        assert set(contents(project)) == {"a" * SIZE}
