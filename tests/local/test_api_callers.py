"""The API's socket serves root alone, whatever the file modes say."""

import os
import subprocess

import pytest

from lab.box import Box

pytestmark = pytest.mark.slow

ASK = ["curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "http://localhost/v1/sandboxes", "--unix-socket"]


def test_api_refuses_another_user_even_when_the_modes_are_open(fresh_stockade):
    stockade = fresh_stockade()
    stockade.ok("sandbox", "list")
    door = stockade.home / "server.sock"
    assert {each.stat().st_mode & 0o077 for each in (stockade.home, *stockade.home.iterdir())} == {0}
    stockade.home.chmod(0o755)
    door.chmod(0o777)

    assert subprocess.run([*ASK, door], capture_output=True, user=4321).stdout == b"403"
    assert subprocess.run([*ASK, door], capture_output=True).stdout == b"200"


def test_api_refuses_a_sandbox_that_can_reach_its_socket(stockade, tmp_path):
    with Box(stockade, "--workspace", tmp_path) as box:
        os.link(stockade.home / "server.sock", tmp_path / "door")  # After the start, so it is not masked.

        assert box.exec(*ASK, "door").stdout == "403"
