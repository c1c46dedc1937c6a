"""The host image has the tools on the user's PATH, and nothing else of their home."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

import lab
from lab.box import Box
from stockade.workspace.secrets import scripts

pytestmark = [pytest.mark.slow, pytest.mark.not_on("cluster", reason="a cluster has no host image")]

SYSTEM = "/usr/sbin:/usr/bin:/sbin:/bin"
SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


class User:
    def __init__(self, install, home):
        self.install, self.home = install, home

    def write(self, path, text="", mode=0o755):
        (file := self.home / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
        return file

    def script(self, path, body):
        return self.write(path, f"#!/bin/sh\n{body}\n")

    def link(self, path, destination):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).symlink_to(destination)

    def venv(self, path):
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", self.home / path], check=True)
        return next((self.home / path).glob("lib/python3*/site-packages"))

    def path(self, *folders):
        return {"PATH": ":".join([*(str(self.home / each) for each in folders), SYSTEM])}

    def sh(self, script, *folders, options=()):
        return self.install.sh(script, *options, env=self.path(*folders))

    def ok(self, script, *folders, options=()):
        result = self.sh(script, *folders, options=options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def run(self, program, *folders):
        return self.install("run", "--rm", "--", program, env=self.path(*folders))

    def all_text(self, *folders):
        """Of every file in the home that a sandbox can read."""
        return self.sh(f"grep -rIh '' {self.home}", *folders).stdout


@pytest.fixture(scope="module")
def install(session_internet):
    with (
        tempfile.TemporaryDirectory(prefix="home-") as home,
        lab.Stockade(session_internet.ca_file, {"HOME": home}) as install,
    ):
        yield install


@pytest.fixture
def user(install):
    yield User(install, home := Path(install.env["HOME"]))
    for each in home.iterdir():
        shutil.rmtree(each) if each.is_dir() and not each.is_symlink() else each.unlink()


def test_python_is_that_of_the_active_environment_and_its_keys_stay_out(user):
    (user.venv("env") / "mine.py").write_text("print('my package')")
    user.write("env/pip.conf", f"index-url = https://me:{SECRET}@packages.example.com")
    user.write("env/bin/postactivate", f"export GITHUB_TOKEN={SECRET}\n")
    user.write(".ssh/id_ed25519", SECRET)
    assert user.ok(f". {user.home}/env/bin/activate; python -c 'import mine'", "env/bin") == "my package\n"
    assert "my package" in (text := user.all_text("env/bin"))
    assert SECRET not in text
    assert user.all_text() == ""


def test_what_is_installed_into_the_active_environment_stays_in_the_sandbox(user):
    packages = user.venv("env")
    script = f"echo 'print(7)' >{packages}/new.py && mkdir {user.home}/env/etc && python -c 'import new'"
    assert user.ok(script, "env/bin") == "7\n"
    assert not (packages / "new.py").exists()
    assert not (user.home / "env/etc").exists()


def test_the_order_of_path_holds(user):
    user.script("first/sort", "echo first")
    user.script("second/sort", "echo second")
    assert user.ok("sort", "first", "second") == "first\n"
    assert user.ok("echo system | sort", "/usr/bin", "second") == "system\n"


def test_a_folder_of_programs_brings_only_its_programs_and_is_read_only(user):
    user.script("node/bin/hello", "echo hello")
    user.write("node/include/node/node.h")
    user.write("node/etc/npmrc", SECRET)
    user.write("node/lib/node_modules/npm/npmrc", SECRET)
    user.write("bin/notes.txt", SECRET, 0o644)
    user.write("bin/private/key", SECRET)
    user.link("bin/key", user.write(".ssh/id_rsa", SECRET, 0o600))
    user.script("bin/deploy", f"TOKEN={SECRET}")
    shutil.copy("/usr/bin/echo", user.home / "bin/say")
    assert user.ok("say binary; hello", "bin", "node/bin") == "binary\nhello\n"
    assert SECRET not in user.all_text("bin", "node/bin")
    for path in ("bin/say", "node/bin/hello", "node/lib/new"):
        assert user.sh(f"echo x >>{user.home}/{path}", "bin", "node/bin").returncode != 0


@pytest.mark.parametrize(
    ("line", "is_secret"),
    [
        ("export PGPASSWORD='Tr0ub4dor%3xQ'", True),
        ("DB_PASSWORD=correcthorsebattery psql", True),
        ("curl -u admin:Xk29fLq81mZp https://example.com", True),
        ('curl -u "admin:$PASSWORD" https://example.com', False),
        ('export TOKEN="$(pass show token)"', False),
        ("SSH_KEY=~/.ssh/id_ed25519", False),
    ],
)
def test_a_literal_login_is_a_secret_and_a_reference_to_one_is_not(line, is_secret):
    assert scripts.has_secret(line.encode()) == is_secret


def test_a_project_is_not_taken_for_a_toolchain(user):
    user.script("project/bin/build", "echo built")
    for path in ("pkg/tool/main.go", "src/.env", "lib/ruby/a.rb", "include/node/a.h"):
        user.write(f"project/{path}", SECRET if ".env" in path else "", 0o644)
    assert user.ok("build", "project/bin") == "built\n"
    assert SECRET not in user.all_text("project/bin")


def test_a_secret_that_a_script_gets_later_stays_out(user):
    script = user.script("bin/tool", "echo clean")
    user.venv("env")
    with Box(user.install, env=user.path("bin", "env/bin")) as box:
        (user.home / "env/bin/activate").write_text(f"export TOKEN={SECRET}")
        assert SECRET not in box.ok(f"cat {user.home}/env/bin/activate")
        script.write_text(f"#!/bin/sh\nTOKEN={SECRET}\n")
        assert box.ok(f"cat {script}") == "#!/bin/sh\necho clean\n"


def test_what_pipx_pip_and_npm_install_for_a_user_runs(user):
    packages = user.venv(".local/share/pipx/venvs/a")
    (packages / "a.py").write_text("print('pipx')")
    venv = packages.parents[2]
    user.link(".local/bin/a", user.write(venv / "bin/a", f"#!{venv}/bin/python\nimport a"))
    user.write(f".local/lib/{packages.parent.name}/site-packages/b.py", "print('pip')")
    user.write(".local/bin/b", "#!/usr/bin/python3\nimport b")
    user.write(".local/lib/node_modules/c/data", "npm\n")
    user.script(".local/lib/node_modules/c/cli", 'cat "$(dirname "$(readlink -f "$0")")/data"')
    user.link(".local/bin/c", "../lib/node_modules/c/cli")
    user.write(".local/share/keyrings/login", SECRET)
    assert user.ok("a; b; c", ".local/bin") == "pipx\npip\nnpm\n"
    assert SECRET not in user.all_text(".local/bin")


def test_a_version_managers_choice_runs(user):
    user.write(".pyenv/libexec/pyenv-version-name")
    user.write(".pyenv/version", "3.99\n", 0o644)
    user.script(".pyenv/shims/python", "exec $PYENV_ROOT/versions/$(cat $PYENV_ROOT/version)/bin/python")
    user.write(".pyenv/versions/3.99/lib/python3.99/os.py")
    user.script(".pyenv/versions/3.99/bin/python", "echo pyenv")
    user.write(".pyenv/versions/3.99/pip.conf", SECRET)
    user.script(".nvm/versions/node/v99/bin/node", "echo nvm")
    user.write(".nvm/versions/node/v99/include/node/node.h")
    user.link(".nvm/current", "versions/node/v99")
    user.script(".cargo/bin/rustup", "mkdir $RUSTUP_HOME/tmp && exec $RUSTUP_HOME/toolchains/stable/bin/${0##*/}")
    user.link(".cargo/bin/cargo", "rustup")
    user.write(".cargo/credentials.toml", SECRET)
    user.write(".rustup/toolchains/stable/lib/rustlib/components")
    user.script(".rustup/toolchains/stable/bin/cargo", "echo rustup")
    folders = (".pyenv/shims", ".nvm/current/bin", ".cargo/bin")
    assert user.ok("python; node; cargo", *folders) == "pyenv\nnvm\nrustup\n"
    assert SECRET not in user.all_text(*folders)


def test_the_workspaces_environment_has_its_interpreter(user):
    user.write("pythons/3.99/lib/python3.99/os.py")
    user.link("project/.venv/bin/python", user.script("pythons/3.99/bin/python3", "echo interpreter"))
    user.write("project/.venv/pyvenv.cfg", "", 0o644)
    assert user.ok("python", "project/.venv/bin", options=("--workspace", user.home / "project")) == "interpreter\n"


def test_a_link_that_an_agent_could_have_made_brings_nothing_in(user):
    private = user.script("private/tool", "echo private")
    user.script("lent/bin/own", "echo own")
    user.ok("true", options=("--workspace", user.home / "lent"))
    user.link("lent/bin/planted", private)
    user.link("lent/folder", private.parent)
    user.write("lent/bin/indirect", f"#!{private}\n")
    assert user.ok("own", "lent/bin") == "own\n"
    assert "echo private" not in user.all_text("lent/bin", "lent/folder")
    assert "a link that a sandbox could have made" in user.run("planted", "lent/bin").stderr


def test_a_socket_among_the_tools_is_dead(user):
    user.write("node/include/node/node.h")
    user.script("node/bin/node", "")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := f"{user.home}/node/bin/socket")
        server.listen()
        os.chmod(path, 0o777)
        result = user.sh(f"python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{path}')\"", "node/bin")
        assert result.returncode == 1
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(path)


def test_not_found_names_the_cause(user, tmp_path):
    user.script("bin/deploy", f"TOKEN={SECRET}")
    user.script(".asdf/shims/elixir", "")
    user.script(tmp_path / "elsewhere", "")
    hidden = user.script("other/tool", "")
    for program, cause in {
        "deploy": "seems to hold a secret",
        "elixir": "version manager",
        "elsewhere": "outside your home",
        hidden: "is not on your PATH",
        "mistyped": "on the host either",
    }.items():
        result = user.run(program, "bin", ".asdf/shims", tmp_path)
        assert (result.returncode, cause in result.stderr) == (127, True), result.stderr
    assert "bin/deploy seems to hold a secret" in user.sh("deploy", "bin").stderr


def test_an_odd_path_does_no_harm(user):
    user.script("my tools/é/tool", "echo found")
    user.link("loop", "loop")
    os.mkfifo(user.home / "my tools/é/pipe", 0o755)
    user.write(".netrc", SECRET, 0o600)
    odd = ["", ".", "~/bin", "/", user.home, user.home / "loop", user.home / "my tools/é/", "/a\nb", "/\udcff"]
    path = ":".join([*map(str, odd), SYSTEM, *(f"/missing/{number}" for number in range(2000))])
    result = user.install.sh(f"tool; cat {user.home}/.netrc", env={"PATH": path})
    assert result.stdout == "found\n"
