"""The promises that hold on every driver. These tests use the command alone."""

import secrets
from pathlib import Path

import pytest

from lab.box import Box


@pytest.fixture(scope="session")
def policy_file():
    return Path(__file__).with_name("policy.yaml")


@pytest.fixture(scope="session")
def token():
    """The real value of the shared sandbox's $TOKEN."""
    return f"real-{secrets.token_hex(12)}"


@pytest.fixture(scope="session")
def session_box(stockade, policy_file, token):
    hosts = ("api", "expired", "self-signed", "misnamed")
    options = [word for host in hosts for word in ("--secret", f"TOKEN@{host}.example.com")]
    with Box(stockade, "--policy", policy_file, *options, env={"TOKEN": token}) as box:
        yield box


@pytest.fixture
def box(session_box, internet):
    """The shared sandbox, with the records and the internet's logs starting from this test."""
    session_box.forget()
    return session_box


@pytest.fixture(scope="session")
def placeholder(session_box):
    return session_box.ok("echo $TOKEN").strip()
