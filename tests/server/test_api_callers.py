"""The API's socket serves root alone, whatever the file modes say."""

import subprocess

import pytest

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
