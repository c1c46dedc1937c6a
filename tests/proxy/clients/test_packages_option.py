"""`--packages`, with the real tools on both sides: the user's own are asked, and the sandbox's install."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest

import lab
from lab.box import Box, mounted
from proxy.clients.mocks import packages
from proxy.clients.mocks.sites import private_files, serving
from stockade import InvalidInput
from stockade.client.dependencies.downloads import folder_of
from stockade.client.dependencies.urls import Url
from stockade.client.options import creation_request

INDEX, FILES = "packages.example.com", "files.example.com"
PIP, NPM, CARGO, GO = (f"real-{tool}-0123456789abcdef" for tool in ("pip", "npm", "cargo", "go"))


def basic(user, password):
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def user_env(home, **more):
    """Nothing of this machine's settings. None removes a variable."""
    (home / ".cargo").mkdir(parents=True, exist_ok=True)
    kept = ("STOCKADE_", "LANG", "LC_", "PYTHON", "TMPDIR")
    own = {"HOME": home, "PATH": "/usr/bin:/bin", "PIP_CONFIG_FILE": os.devnull}
    own |= {"NPM_CONFIG_GLOBALCONFIG": home / "global-npmrc"}
    return {name: None for name in os.environ if not name.startswith(kept)} | own | more


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o700)


@pytest.fixture(scope="module")
def origins(session_internet):
    """One private index with a folder for each tool. pip's files and cargo's crates are on another host."""
    wheels = packages.python_index("bypip") | packages.python_index("byuv")
    crates = packages.cargo_registry(FILES, "bycargo")
    pages = {
        f"/py{path}": (kind, body.replace(b'"/files', f'"https://{FILES}/files'.encode()))
        for path, (kind, body) in wheels.items()
        if path.startswith("/simple")
    }
    pages["/py/simple/"] = ("text/html", b'<a href="/py/simple/bypip/">bypip</a>')

    def below(folder, files):
        return {folder + path: each for path, each in files.items()}

    folders = {
        "py": private_files(pages, basic("me", PIP)),
        "npm": private_files(below("/npm", packages.npm_registry(f"{INDEX}/npm", "bynpm")), f"Bearer {NPM}"),
        "team": private_files(below("/team", packages.npm_registry(f"{INDEX}/team", "@team/kit")), basic("me", NPM)),
        "rust": private_files(below("/rust", crates), CARGO),
        "go": private_files(below("/go", packages.go_proxy("example.com/bygo")), basic("me", GO)),
        "files": private_files(wheels, None),
        "crates": private_files(crates, CARGO),
    }

    def answer(request):
        return folders.get(request.path.split("/")[1], lambda _: lab.response(b"elsewhere"))(request)

    with serving(session_internet, "*.example.com", answer) as site:
        yield site


@pytest.fixture
def index(origins, internet):
    for name in (INDEX, FILES):
        internet.resolver.set(name, lab.SPARE_V4)
    origins.requests.clear()
    return origins


def configured(home):
    npmrc = f"""
        registry=https://{INDEX}/npm/
        //{INDEX}/npm/:_authToken=${{MY_NPM}}
        @team:registry=https://{INDEX}/team/
        //{INDEX}/team/:username=me
        //{INDEX}/team/:_password="{base64.b64encode(NPM.encode()).decode()}"
    """
    cargo = f'[source.crates-io]\nreplace-with = "work"\n[registries.work]\nindex = "sparse+https://{INDEX}/rust/"\n'
    files = {
        ".npmrc": npmrc,
        ".cargo/config.toml": cargo,
        ".cargo/credentials.toml": f'[registries.work]\ntoken = "{CARGO}"\n',
        ".config/go/env": f"GOPROXY=https://{INDEX}/go\nGOSUMDB=off\n",
        ".netrc": f"machine {INDEX} login me password {GO}\n",
    }
    write(home, files)
    return user_env(home, MY_NPM=NPM, PIP_INDEX_URL=f"https://me:{PIP}@{INDEX}/py/simple")


@pytest.fixture(scope="module")
def module_box(stockade, origins, session_internet, libraries, tmp_path_factory):
    for name in (INDEX, FILES):
        session_internet.resolver.set(name, lab.SPARE_V4)
    env = configured(tmp_path_factory.mktemp("home"))
    with Box(stockade, "--packages", "pip,npm", "--packages", "auto", *mounted(libraries), env=env) as box:
        yield box


@pytest.fixture
def box(module_box, index):
    module_box.forget()
    return module_box


INSTALLS = {
    "pip": ("pip install bypip >&2; bypip", "hello from bypip"),
    "uv": ("uv venv; uv pip install byuv; .venv/bin/byuv", "hello from byuv"),
    "npm": ("echo {} >package.json; npm i bynpm @team/kit >&2; node_modules/.bin/kit", "hello from @team/kit"),
    "cargo": (
        "cargo init --name p; echo 'bycargo = \"1\"' >>Cargo.toml; cargo fetch; cat $CARGO_HOME/registry/src/*/*/src/*",
        "// hello from bycargo",
    ),
    "go": ("go mod init p; go get example.com/bygo; cat ~/go/pkg/mod/example.com/bygo*/*.go", "package bygo"),
}


@pytest.mark.slow
@pytest.mark.parametrize("tool", INSTALLS)
def test_a_tool_installs_from_the_users_private_index_and_nothing_is_reported(box, tool):
    script, expected = INSTALLS[tool]
    result = box.sh(f"set -e; cd $(mktemp -d); {script}", timeout=150)
    assert (result.returncode, result.stdout.strip()) == (0, expected), result.stderr
    assert "denied" not in result.stderr


@pytest.mark.slow
def test_only_the_indexes_own_folders_can_be_read_and_nothing_can_be_published(box, index):
    def status(arguments):
        return box.curl(f"-o /dev/null -w '%{{http_code}}' {arguments}").stdout

    publish = box.sh("""cd $(mktemp -d); echo '{"name":"mine","version":"1.0.0"}' >package.json; npm publish""")
    assert (publish.returncode, "403" in publish.stderr) == (1, True)
    assert status(f"-d x https://{INDEX}/py/") == status(f"-X PUT https://{INDEX}/rust/api/v1/crates/new") == "403"
    assert status(f"https://{INDEX}/account") == status(f"https://{FILES}/other-bucket/x") == "403"
    assert status(f"https://{FILES}/files/bypip-1.0-py3-none-any.whl") == "200"
    assert {(each.method, each.path.split("/")[1]) for each in index.requests} <= {("GET", "files"), ("GET", "npm")}


@pytest.mark.slow
def test_no_token_is_in_the_sandbox_its_view_or_the_cache(stockade, box):
    inside = box.ok("env; cat $NPM_CONFIG_GLOBALCONFIG $CARGO_HOME/config.toml")
    assert f"@{INDEX}/py/simple" in inside
    cached = [each.read_text() for each in (stockade.home / "tool-answers").iterdir()]
    assert any(FILES in each for each in cached)
    seen = "".join([inside, *cached, stockade.ok("sandbox", "get", "--json", box.name), json.dumps(stockade.audit())])
    assert [each for each in (PIP, NPM, CARGO, GO, basic("me", NPM)[6:]) if each in seen] == []


@pytest.fixture
def ask(tmp_path, internet, monkeypatch):
    """The request that some options make, for a user with these variables."""

    def ask(env, /, **options):
        env = {**env, "STOCKADE_HOME": tmp_path / "state", "STOCKADE_EXTRA_CA": internet.ca_file}
        with mock.patch.dict(os.environ, {name: str(value) for name, value in env.items() if value}, clear=True):
            return creation_request(options)

    return ask


def hosts(request):
    lines = [line for each in request.get("added_rules", ()) for line in each["text"].splitlines()[1:]]
    return {json.loads(line.removeprefix("  - "))["allow"] for line in lines}


@pytest.mark.slow
def test_with_no_settings_each_tool_names_its_default_and_an_index_out_of_reach_is_a_warning(ask, tmp_path):
    env = user_env(tmp_path / "home")
    request = ask(env, packages=["auto"])
    with mock.patch.dict(os.environ, {name: str(value) for name, value in env.items() if value}, clear=True):
        registry = subprocess.check_output(["npm", "config", "get", "registry"], cwd="/", text=True).strip()
    assert Url.parse(registry).place in hosts(request)
    assert len(hosts(request)) == 5  # With go's checksum database.
    assert ["cannot learn where" in each for each in request["warnings"]] == [True] * 3
    assert "secrets" not in request


@pytest.mark.slow
def test_the_workspace_runs_nothing_chooses_no_host_and_attracts_no_token(ask, index, tmp_path, monkeypatch):
    project, ran, evil = tmp_path / "project", tmp_path / "ran", "https://evil.example.com/"
    program = f"#!/bin/sh\necho $0 >>{ran}\n"
    files = {f"{folder}/{tool}": program for folder in (".venv/bin", ".") for tool in ("pip", "npm", "cargo", "go")}
    files |= {
        ".npmrc": f"registry={evil}\n//evil.example.com/:_authToken=${{MY_NPM}}\n",
        "package.json": "{}",
        ".cargo/config.toml": f'[registries.work]\nindex = "sparse+{evil}"\n',
        "go.env": f"GOPROXY={evil}\n",
        "lib/sitecustomize.py": f"open('{ran}', 'w')",
        "hook.js": f"require('fs').writeFileSync('{ran}', '')",
    }
    write(project, files)
    (tmp_path / "linked").symlink_to(project / ".venv/bin")
    monkeypatch.chdir(project)
    env = configured(tmp_path / "home") | {
        "PATH": f".:{project}/.venv/bin:{tmp_path}/linked::/usr/bin:/bin",
        "PYTHONPATH": project / "lib",
        "NODE_OPTIONS": f"--require={project}/hook.js",
        "GOENV": project / "go.env",
        "CARGO_HOME": project / ".cargo",
        "npm_execpath": "/usr/bin/npm",
        "npm_config_registry": evil,
    }
    request = ask(env, packages=["pip,npm,cargo,go"], workspace=project)
    assert not ran.exists()
    assert hosts(request) == {f"{INDEX}:443", f"{FILES}:443"}
    assert "evil" not in json.dumps(request)


@pytest.mark.slow
def test_an_editable_project_is_not_on_the_path_of_the_pip_that_is_asked(ask, index, tmp_path):
    project, ran, environment = tmp_path / "project", tmp_path / "ran", tmp_path / "environment"
    write(project, {"msvcrt.py": f"open('{ran}', 'w'); raise ModuleNotFoundError"})  # `subprocess` looks for it.
    subprocess.run(
        ["/usr/bin/python3", "-m", "venv", "--without-pip", "--system-site-packages", environment], check=True
    )
    (next(environment.glob("lib/*/site-packages")) / "project.pth").write_text(f"{project}\n")
    pip = f"#!{environment}/bin/python\nimport runpy; runpy.run_module('pip', run_name='__main__')"
    write(environment, {"bin/pip": pip, "pip.conf": f"[global]\nindex-url = https://{INDEX}/of-the-environment\n"})
    env = user_env(tmp_path / "home", PATH=f"{environment}/bin:/usr/bin:/bin", PIP_CONFIG_FILE=tmp_path / "absent")

    request = ask(env, packages=["pip"], workspace=project)
    assert (request["env"]["PIP_INDEX_URL"], ran.exists()) == (f"https://{INDEX}/of-the-environment", False)
    subprocess.run([environment / "bin/pip", "config", "list"], check=True, capture_output=True)
    assert ran.exists()


@pytest.mark.slow
def test_a_second_start_asks_neither_tool_nor_index_until_the_settings_change(ask, index, tmp_path):
    home, calls = tmp_path / "home", tmp_path / "calls"
    write(tmp_path, {"bin/npm": f'#!/bin/sh\necho >>{calls}\nexec {shutil.which("npm")} "$@"\n'})
    env = configured(home) | {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    first, asked = ask(env, packages=["npm"]), len(index.requests)
    assert (ask(env, packages=["npm"]), len(index.requests), calls.read_text()) == (first, asked, "\n")
    assert asked
    write(home, {".npmrc": "registry=http://localhost:4873/\n"})
    changed = ask(env, packages=["npm"])
    assert (hosts(changed), calls.read_text()) == (set(), "\n\n")
    assert changed["warnings"] == ["--packages: npm has an index on this machine; add --host-port 4873"]


def test_auto_leaves_out_a_missing_tool_and_a_named_one_is_an_error(ask, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/go").symlink_to(Path(shutil.which("go")).resolve())
    env = user_env(tmp_path / "home", PATH=tmp_path / "bin", GOPROXY=f"https://{INDEX}:8443/go,direct", GOSUMDB="off")
    request = ask(env, packages=["auto"], env={"GOSUMDB": "mine"})
    assert (hosts(request), "warnings" in request) == ({f"{INDEX}:8443"}, False)
    assert request["env"] == {"GOPROXY": f"https://{INDEX}:8443/go,direct", "GOSUMDB": "mine"}
    assert ask(env, packages=["auto", "pip,none"]) == ask(env)
    with pytest.raises(InvalidInput, match=r"^--packages pip: it is not on PATH"):
        ask(env, packages=["auto", "pip"])
    with pytest.raises(InvalidInput, match="does not know 'uv'; write pip"):
        ask(env, packages="uv")


@pytest.mark.parametrize(("folder", "is_token"), [("x7Kq2mPz9RtV4bNw", True), ("Platform-Team-Feed-2024", False)])
def test_an_index_whose_path_holds_a_token_is_left_out(ask, tmp_path, folder, is_token):
    request = ask(user_env(tmp_path, GOPROXY=f"https://{INDEX}/{folder}/go", GOSUMDB="off"), packages=["go"])
    cached = "".join(each.read_text() for each in tmp_path.glob("state/tool-answers/*"))
    assert [folder not in json.dumps(request), folder not in cached, "warnings" in request] == [is_token] * 3


def test_a_login_for_plain_http_is_left_out(ask, tmp_path):
    request = ask(user_env(tmp_path, GOPROXY=f"http://me:{GO}@{INDEX}", GOSUMDB="off"), packages=["go"])
    assert (hosts(request), GO in json.dumps(request)) == ({f"{INDEX}:80"}, False)
    assert "needs https://" in request["warnings"][0]


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        (f"https://{FILES}/packages/ab/cd/x.whl#sha256=0", f"https://{FILES}/packages"),
        (f"https://{FILES}/ab/cd/x.whl?signature=a/b", f"https://{FILES}"),
        (f"https://{INDEX}/api/7/pypi/files/0f/x.whl", f"https://{INDEX}/api/7/pypi/files"),
        (f"https://{INDEX}/api/7/pypi/0f3c/x.whl", f"https://{INDEX}/api/7/pypi"),
        (f"https://{FILES}/*/x.whl", f"https://{FILES}/%2A"),
        (f"https://{FILES}/a/../x.whl", None),
        (f"http://{FILES}/files/x.whl", None),
        ("https://*.example.com/files/x.whl", None),
        ("https://localhost/files/x.whl", None),
        ("https://db.tunnel.internal/files/x.whl", None),
        ("file:///etc/x.whl", None),
    ],
)
def test_what_an_index_names_opens_one_folder_of_one_host(file, folder):
    found = folder_of(file, Url.parse(f"https://{INDEX}/api/7/pypi/simple"))
    assert (found and str(found)) == folder
