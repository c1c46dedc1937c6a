import contextlib

import pytest

from lab.tmux import Tmux

_OF_THE_MACHINE = ("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_", "PIP_", "UV_", "NPM_", "npm_", "CARGO_", "GO", "XDG_")


@pytest.fixture
def user(stockade, tmp_path):
    """The variables of a user with an empty home, and none of this machine's settings. None unsets one."""
    (home := tmp_path / "home").mkdir()
    stockade.ok("sandbox", "list")  # The server is not this user's to start.
    unset = dict.fromkeys(name for name in stockade.env if name.startswith(_OF_THE_MACHINE))
    return {**unset, "HOME": str(home), "PATH": f"{stockade.env['PATH'].partition(':')[0]}:/usr/bin:/bin"}


@pytest.fixture
def terminal(stockade, tmp_path_factory):
    """`terminal(words, folder, variables)` runs the command in a tmux of its own."""
    with contextlib.ExitStack() as stack:

        def start(words, folder, variables):
            env = {name: value for name, value in (stockade.env | variables).items() if value is not None}
            tmux = stack.enter_context(contextlib.closing(Tmux(tmp_path_factory.mktemp("tmux"), env)))
            tmux.start([stockade.program, *words], folder)
            return tmux

        yield start
