"""What only a cluster has: pods, replicas and the chart. `stockade` is an install with two of each replica."""

import secrets

import pytest


@pytest.fixture
def token():
    return f"real-{secrets.token_hex(12)}"


@pytest.fixture
def box(new_box, internet, token):
    return new_box(secrets={"TOKEN@api.example.com": token})


@pytest.fixture(scope="module")
def upgrade(stockade):
    """Changes the chart's values, until the module's last test has run."""
    yield stockade.upgrade
    stockade.upgrade()
