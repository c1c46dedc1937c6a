"""One virtual machine, on which Stockade is installed as the README says, for alice and for root."""

import json
import re

import pytest

from vm import machine as machines
from vm.machine import SOURCE


@pytest.fixture(scope="session")
def bare_machine(tmp_path_factory):
    with machines.booted(tmp_path_factory.mktemp("vm")) as machine:
        yield machine


@pytest.fixture(scope="session")
def lacks(bare_machine):
    """Installs the command for both users. What `verify` then said to each, whose advice is followed."""
    said = {}
    for user in ("alice", "root"):
        bare_machine.ok(f"cd {SOURCE}; uv tool install .; echo 'PATH=~/.local/bin:$PATH' >>~/.profile", user)
        [said[user]] = json.loads(bare_machine.run("stockade verify --json", user).stdout)
        bare_machine.ok(re.search("run: (.*)", said[user]["detail"])[1] + " --yes", user)
    return said


@pytest.fixture(scope="session")
def machine(bare_machine, lacks):
    return bare_machine
