import hashlib
from pathlib import Path

from stockade.drivers.local.launcher import program

FOLDER = Path(program.__file__).parent


def test_the_program_was_built_from_todays_source():
    digest = hashlib.sha256((FOLDER / "launcher.c").read_bytes()).hexdigest()
    assert f"source {digest}".encode() in (FOLDER / "launcher-x86_64").read_bytes(), "run `make launcher`"
