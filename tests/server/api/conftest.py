import pytest

from lab import sdk


@pytest.fixture(scope="session")
def alice(remote):
    return remote.caller("alice")


@pytest.fixture(scope="session")
def bob(remote):
    return remote.caller("bob")


@pytest.fixture(scope="session")
def admin(remote):
    return remote.caller("operator", "admin")


@pytest.fixture(scope="session")
def auditor(remote):
    return remote.caller("inspector", "auditor")


@pytest.fixture(scope="session")
def alices_box(alice):
    options = {"volumes": ["alices:/data"], "ports": [8000], "secrets": {"TOKEN@api.example.com": "alices-secret"}}
    return sdk.create(alice, **options)
