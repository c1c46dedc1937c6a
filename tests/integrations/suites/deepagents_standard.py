"""LangChain's own tests of a sandbox backend, unchanged."""

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from lab.sdk import output
from stockade import Sandbox
from stockade.integrations.deepagents import StockadeSandbox

# deepagents 0.7 changed what `write` and `glob` promise, and these still expect the former promise. The adapter keeps
# to the installed version's: in 0.7, a relative path from `glob` would slip past the agent's own deny rules.
WRITTEN_FOR_0_6 = """
    test_write_existing_file_fails test_glob test_glob_basic_pattern test_glob_with_directories
    test_glob_hidden_files_explicitly test_glob_with_character_class test_glob_with_question_mark
""".split()


@pytest.fixture(autouse=True)
def outdated(request):
    if request.node.name in WRITTEN_FOR_0_6:
        request.applymarker(pytest.mark.xfail(reason="it contradicts this deepagents' protocol", raises=AssertionError))


class TestStockadeSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with Sandbox.create() as box:
            # Two of the tests run `python`, a name that Debian does not have.
            output(box, 'mkdir -p ~/.local/bin && ln -s "$(command -v python3)" ~/.local/bin/python')
            yield StockadeSandbox(box)
