"""Real toolchains in real repositories, while the user goes on saving files outside."""

import contextlib
import shutil
import tempfile
import threading
from pathlib import Path

import pytest

from lab.project import REPOSITORY
from lab.waiting import eventually

pytestmark = pytest.mark.slow

BUILT = (Path(__file__).parents[2] / "build/projects").resolve()
# The ways in which editors save: in place, by a rename over the file, and after moving the file aside.
SAVES = (
    "echo '{text}' > {file}",
    "echo '{text}' > {file}.tmp; mv {file}.tmp {file}",
    "mv {file} {file}~; echo '{text}' > {file}; rm {file}~",
)


@pytest.fixture(scope="module")
def packages():
    """Wheels, and a lock file with npm's cache, where a project's owner can read them."""
    assert (BUILT / ".done").exists(), "run `make projects`"
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copytree(BUILT, folder, dirs_exist_ok=True)


@contextlib.contextmanager
def editing(project, box):
    """The user saves a file over and over. Afterwards both sides have the last save, and none of its by-products."""
    done, count = threading.Event(), 0

    def save():
        nonlocal count
        while not done.wait(0.15):
            count += 1
            project.sh(SAVES[count % len(SAVES)].format(file="notes.txt", text=count))

    project.sh("echo 0 > notes.txt")
    (editor := threading.Thread(target=save)).start()
    try:
        yield
        eventually(lambda: count >= len(SAVES))
    finally:
        done.set()
        editor.join()
    assert box.ok("cat notes.txt*") == project.sh("cat notes.txt*") == f"{count}\n"


PYTHON = """
mkdir src/calc; echo 'def main(): print(1)' > src/calc/__init__.py
printf 'import calc\\ndef test(): calc.main()\\n' > test_calc.py
printf '[project]\\nname = "calc"\\nversion = "1"\\nscripts = {calc = "calc:main"}\\n' > pyproject.toml
printf '[build-system]\\nrequires = ["setuptools"]\\nbuild-backend = "setuptools.build_meta"\\n' >> pyproject.toml
printf '.venv\\n__pycache__\\n*.egg-info\\n' >> .gitignore; git add .; git commit -qm python
"""
INSTALL = """
/usr/bin/python3 -m venv --without-pip .venv
/usr/bin/pip --python .venv/bin/python install -q --no-index --no-compile -f {}/wheels -e . pytest
"""
CHECK = ".venv/bin/pytest -q > /dev/null; .venv/bin/calc"


def test_a_virtual_environment_made_inside_lasts_and_works_on_the_host_once_applied(repository, packages):
    repository.sh(PYTHON)
    with repository.box("--mount", packages) as box, editing(repository, box):
        assert box.ok(INSTALL.format(packages) + CHECK, timeout=150) == "1\n"
    assert (repository.held(), repository.sh("git status --short; test ! -e .venv")) == ({}, "?? notes.txt\n")

    repository.sh("sed -i s/1/22/ src/calc/__init__.py")
    assert repository.run(CHECK).stdout == "22\n"
    repository.ok("apply", ".venv")
    assert repository.sh(CHECK) == "22\n"


def test_the_hosts_virtual_environment_works_inside_and_what_the_host_removes_goes_whole(repository, packages):
    repository.sh(PYTHON + INSTALL.format(packages))
    library = ".venv/lib/python3*/site-packages"
    has_pluggy = ".venv/bin/python -c 'import pluggy' 2> /dev/null && echo yes || echo no"
    with repository.box() as box:
        with editing(repository, box):
            assert (
                box.ok(f"{CHECK}; ls -d {library}/pluggy/__pycache__ {library}/iniconfig/__pycache__ > /dev/null")
                == "1\n"
            )
        assert box.ok(has_pluggy) == "yes\n"
        repository.sh(f"rm -r {library}/pluggy")  # A folder that is left would still import, as a namespace.
        assert box.ok(has_pluggy) == "no\n"

    repository.sh("rm -r .venv")
    repository.run("test ! -e .venv")


NODE = """
cp {}/web/* .; npm pkg set scripts.prepare=husky; echo dist >> .gitignore
npm uninstall --offline --no-audit --package-lock-only --ignore-scripts date-fns  # Its thousands of files take long.
mkdir .husky; echo 'echo checked >> "$HOME/hook"' > .husky/pre-commit
echo '<script type="module" src="/main.js"></script>' > index.html; echo 'console.log("save 0")' > main.js
git add .; git commit -qm node
"""
NPM_CI = "npm ci --offline --no-audit --no-update-notifier --cache ~/cache > /dev/null\n"
VITE = "node_modules/.bin/vite"


def test_npm_ci_with_husky_and_a_dev_server_that_reloads(repository, packages):
    repository.sh(NODE.format(packages))
    box = repository.box("--mount", packages)
    with editing(repository, box):
        box.ok(f"cp -r {packages}/npm ~/cache; {NPM_CI}", timeout=150)
        assert box.ok(f"{VITE} build > /dev/null; git commit -q --allow-empty -m work; cat ~/hook") == "checked\n"

    # The hook ran inside. The commit and the build are on the host, and nothing that would run the hook there.
    assert repository.sh("git log -1 --format=%s; ls dist; ls -A .husky") == "work\nassets\nindex.html\npre-commit\n"
    assert {"/".join(each.split("/")[:2]) for each in repository.held()} == {".git/config", ".husky/_"}
    repository.sh("test ! -e node_modules; git commit -q --allow-empty -m mine; test ! -e ~/hook")

    box.ok(f"setsid {VITE} --host 127.0.0.1 > ~/log 2>&1 < /dev/null &")
    for number, save in enumerate(("", *SAVES)):
        repository.sh(save.format(file="main.js", text=f'console.log("save {number}")'))
        eventually(lambda text=f"save {number}": text in box.curl("127.0.0.1:5173/main.js").stdout)
    assert "page reload main.js" in box.ok("cat ~/log")


def test_npm_ci_over_the_hosts_own_install_holds_nothing_and_leaves_it_alone(repository, packages):
    repository.sh(NODE.format(packages) + f"cp -r {packages}/npm ~/cache; {NPM_CI}")
    repository.sh("truncate -s 200M node_modules/vite/large")  # So that the folder is lent, as most are.
    box = repository.box("--mount", packages)

    with editing(repository, box):
        assert box.ok(f"{VITE} build > /dev/null; git commit -q --allow-empty -m work; cat ~/hook") == "checked\n"
        box.ok(f"cp -r {packages}/npm ~/cache; {NPM_CI} test ! -e node_modules/vite/large; {VITE} build", timeout=150)

    assert repository.held() == {}
    repository.sh(f"test -e node_modules/vite/large; {VITE} build")


RUST = """
export PATH=/usr/bin:/bin; cargo init -q --name app --vcs none; echo 'fn main() {}' > build.rs
cargo generate-lockfile -q --offline; echo /target >> .gitignore; git add .; git commit -qm rust
"""
BUILD = "PATH=/usr/bin:/bin cargo build -v --offline 2>&1 | grep -Eo 'Compiling|Fresh'; target/debug/app"


def test_a_rust_build_follows_a_save_and_stays_fresh_for_the_next_sandbox(repository):
    repository.sh(RUST)
    with repository.box() as box:
        with editing(repository, box):
            assert box.ok(BUILD) == "Compiling\nHello, world!\n"
        repository.sh("sed -i s/Hello/Goodbye/ src/main.rs")
        assert box.ok(BUILD) == "Compiling\nGoodbye, world!\n"

    assert repository.sh("target/debug/app; test ! -e target/debug/deps") == "Goodbye, world!\n"
    assert (repository.held(), repository.run(BUILD).stdout) == ({}, "Fresh\nGoodbye, world!\n")


COMMIT = "echo 1 > work; git add work; git commit -qm work"
# What the host has, the workspace's path from there, and the agent's work.
LAYOUTS = {
    "a subfolder": ("", "src", COMMIT),
    "a linked worktree": ("git worktree add -q -b feature ../linked", "../linked", COMMIT),
    "a submodule": (
        f"mkdir ../library; (cd ../library; {REPOSITORY})\n"
        "git -c protocol.file.allow=always submodule -q add ../library lib; git commit -qm library",
        "",
        f"(cd lib; {COMMIT}); git add lib; {COMMIT}",
    ),
    "LFS": ("git lfs install --local; git lfs track work; git add .; git commit -qm lfs", "", COMMIT),
    "a rebase": (
        "git switch -qc side; echo 2 > work; git add .; git commit -qm work\n"
        "git switch -q main; echo 3 > work; git add .; git commit -qm main",
        "",
        "! git rebase main side; echo 1 > work; git add work; GIT_EDITOR=true git rebase --continue",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_commit_comes_back_while_the_user_saves(repository, layout):
    before, folder, work = LAYOUTS[layout]
    repository.sh(before)
    repository.path = (repository / folder).resolve()
    box = repository.box()

    with editing(repository, box):
        box.ok(work)

    assert repository.held() == {}
    assert repository.sh("git log -1 --format=%s; cat work; git status --short") == "work\n1\n?? notes.txt\n"
