import filecmp
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lab
from lab import sdk

pytestmark = pytest.mark.slow

MIB, GIB = 1 << 20, 1 << 30
# From a small process, since a child's peak begins at its parent's size.
PEAK_OF = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def peak_of_command(install, *arguments):
    argv = [sys.executable, "-c", PEAK_OF, install.program, *arguments]
    return int(subprocess.check_output(argv, env=install.env, stdin=subprocess.DEVNULL))


def peak_of_server(install):
    status = Path(f"/proc/{install.json('server', 'status')['pid']}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def test_a_gibibyte_is_copied_both_ways_in_constant_memory(fresh_stockade, tmp_path):
    install, source, back = fresh_stockade(), tmp_path / "source", tmp_path / "back"
    box = sdk.create(install, memory="128Mi")
    with source.open("wb") as file:
        for _ in range(64):
            file.write(lab.content(16 * MIB))
    before = peak_of_server(install)
    try:
        assert peak_of_command(install, "sandbox", "cp", source, f"{box.name}:large") < 64 * MIB
        assert peak_of_command(install, "sandbox", "cp", f"{box.name}:large", back) < 64 * MIB
        assert peak_of_command(install, "exec", box.name, "--", "head", "-c", "256M", "large") < 64 * MIB
        assert peak_of_server(install) - before < 32 * MIB
        assert (back.stat().st_size, filecmp.cmp(source, back, shallow=False)) == (GIB, True)
    finally:
        source.unlink()
        back.unlink(missing_ok=True)


def test_many_files_take_no_more_memory_than_a_few(stockade, plain_box, tmp_path):
    def peak_for(count):
        (folder := tmp_path / str(count)).mkdir()
        for number in range(count):
            (folder / f"{number:0200}").touch()
        there = f"{plain_box.name}:/tmp/{count}"
        inward = peak_of_command(stockade, "sandbox", "cp", folder, there)
        return max(inward, peak_of_command(stockade, "sandbox", "cp", there, tmp_path / f"back-{count}"))

    assert peak_for(8000) - peak_for(500) < 3 * MIB
