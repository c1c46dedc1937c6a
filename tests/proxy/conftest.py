from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def libraries():
    """The Python clients. Only slow tests use them, since `make test-quick` does not install them."""
    folder = Path(__file__).resolve().parents[2] / "build/clients"
    assert (folder / ".done").exists(), "run `make clients`"
    return folder.resolve()
