import pytest

from lab import sdk


@pytest.fixture(autouse=True)
def pointed_at_the_shared_install(stockade):
    with sdk.pointed_at(stockade):
        yield
