import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stockade.model.errors import InvalidInput
from stockade.text import globs


def matches(glob, path):
    return bool(re.fullmatch(globs.expression(globs.within(["/home/me/project"], glob, "--hide")), path))


@pytest.mark.parametrize(
    ("glob", "path", "expected"),
    [
        (".env", ".env", True),
        (".env", "app/.env", False),
        (".env", "xenv", False),
        ("**/.env", "app/.env", True),
        ("**/.env", ".env", True),
        ("*.pem", "a/b/.site.pem", True),
        ("./*.pem", "a/site.pem", False),
        ("keys/*", "keys/a/b", False),
        ("keys/**", "keys", True),
        ("keys/", "keys", True),
        ("a/**/z", "a/z", True),
        ("key[0-9]", "key7", True),
        ("key[!0-9]", "key7", False),
        ("/home/me/project/a+b (1)", "a+b (1)", True),
        ("/workspace/a?", "ab", True),
    ],
)
def test_glob(glob, path, expected):
    assert matches(glob, path) is expected


@pytest.mark.parametrize("glob", ["", ".", "/etc/passwd", "a/../..", "~/.ssh", "a\nb", "[z-a]"])
def test_glob_that_cannot_work_is_refused(glob):
    with pytest.raises(InvalidInput, match="write one like"):
        globs.within(["/home/me/project"], glob, "--hide")


@settings(max_examples=40)
@given(st.text("a*?[]\\(){}+|^$!-. é", min_size=1, max_size=8).filter(lambda name: name not in (".", "..")))
def test_an_escaped_name_finds_that_file_alone(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("names")
    for each in (name, "other"):
        (folder / each).touch()
    expression = globs.expression(globs.within([], f"./{globs.escape(name)}", "--hide"))

    argv = ["find", ".", "-regextype", "posix-extended", "-regex", rf"\./{expression}", "-printf", "%P"]
    assert subprocess.check_output(argv, cwd=folder, env={"LC_ALL": "C"}).decode() == name
