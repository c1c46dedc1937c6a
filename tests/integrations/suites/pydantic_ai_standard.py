"""Pydantic AI's own tests of a workspace backend, unchanged, with every optional rule turned on."""

import pytest
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from stockade import Sandbox
from stockade.integrations.pydantic_ai import StockadeBackend


@pytest.fixture(scope="module")
def made():
    """Makes backends, and deletes their sandboxes at the end."""
    backends = []
    yield lambda: backends.append(StockadeBackend()) or backends[-1]
    ids = {each.ref.id for each in backends if each.ref}
    for box in Sandbox.list():
        if box.id in ids:
            box.delete()


@pytest.fixture(scope="module")
def shared(made):
    return made()


class TestStockadeBackend(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, shared):
        return shared

    @pytest.fixture
    def fresh_backend(self, made):
        return made

    @pytest.fixture
    def attach_backend(self):
        return StockadeBackend

    @pytest.fixture
    def destroy_environment(self):
        async def destroy(backend):
            await (await backend.sandbox()).delete()

        return destroy
