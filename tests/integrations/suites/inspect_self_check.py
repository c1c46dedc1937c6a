"""Inspect's own checks of a sandbox type, unchanged."""

import asyncio

import pytest
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from stockade.integrations.inspect_ai import StockadeEnvironment

NEED_ROOT_AND_ANOTHER_USER = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")


@pytest.fixture(scope="module")
def environments():
    made = asyncio.run(StockadeEnvironment.sample_init("self-check", None, {}))
    yield made
    asyncio.run(StockadeEnvironment.sample_cleanup("self-check", None, made, False))


@pytest.fixture
def sandbox_env(request, environments):
    if request.node.originalname in NEED_ROOT_AND_ANOTHER_USER:
        reason = "it adds a user as root, and a sandbox has neither root nor a second user"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=SandboxUserUnsupportedError))
    return environments["default"]
