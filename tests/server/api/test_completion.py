import subprocess

import pytest

# What bash does when Tab is pressed at the end of the line in $1.
PRESS_TAB = """
eval "$(stockade completion bash)"
COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9
$(complete -p stockade | sed 's/.*-F \\([^ ]*\\).*/\\1/') stockade 2>/dev/null
printf '%s\\n' "${COMPREPLY[@]}"
"""


def completions(install, line):
    return subprocess.check_output(["bash", "-c", PRESS_TAB, "-", line], env=install.env, text=True).split()


@pytest.mark.slow
def test_bash_completes_commands_options_and_names(stockade, new_box):
    new_box(name="complete-me")
    assert completions(stockade, "stockade sandbox st") == ["stop", "start"]
    assert completions(stockade, "stockade run --mem") == ["--memory"]
    assert completions(stockade, "stockade exec complete-") == ["complete-me"]


def test_completing_starts_no_server(fresh_stockade):
    install = fresh_stockade()
    assert completions(install, "stockade sandbox get any") == []
    assert list(install.home.iterdir()) == []


@pytest.mark.parametrize(("shell", "sign"), [("zsh", "compdef"), ("fish", "complete --command stockade")])
def test_other_shells_get_their_script(stockade, shell, sign):
    assert sign in stockade.ok("completion", shell)
