"""Each installer is told where a private index is and how to log in, and nothing else."""

import pytest

from proxy.clients.mocks import packages
from proxy.clients.mocks.sites import private_files

pytestmark = pytest.mark.slow
HOST = "packages.example.com"
INDEX = f"https://x:$TOKEN@{HOST}/simple/"
NPMRC = f"printf 'registry=https://{HOST}/\\n//{HOST}/:_authToken=%s\\n' $TOKEN >~/.npmrc"


@pytest.fixture
def install(site):
    """The script's output, once it has fetched each of `files` with the real login."""

    def install(box, script, files, authorization):
        index = site(HOST, private_files(files, authorization))
        output = box.ok(f"cd $(mktemp -d); {script}", timeout=150)
        assert index.seen().items() >= dict.fromkeys(files, authorization).items()
        return output.splitlines()

    return install


def test_pip_installs_in_the_home_and_on_path(box, install, basic):
    script = f"pip install --index-url {INDEX} bypip >&2; command -v bypip; bypip"
    output = install(box, script, packages.python_index("bypip"), basic)
    assert output == ["/home/sandbox/.local/bin/bypip", "hello from bypip"]


def test_uv_installs_in_a_virtual_environment(python_box, install, basic):
    script = f"uv venv; uv pip install --index-url {INDEX} byuv; .venv/bin/byuv"
    assert install(python_box, script, packages.python_index("byuv"), basic) == ["hello from byuv"]


def test_uv_installs_a_tool_on_path(python_box, install, basic):
    script = f"uv tool install --index-url {INDEX} uvtool; uvtool"
    assert install(python_box, script, packages.python_index("uvtool"), basic) == ["hello from uvtool"]


def test_npm_installs_a_scoped_package(box, install, real):
    files = packages.npm_registry(HOST, "@scope/name")
    assert "/@scope%2fname" in files
    script = f"{NPMRC}; echo {{}} >package.json; npm install @scope/name >&2; node_modules/.bin/name"
    assert install(box, script, files, f"Bearer {real}") == ["hello from @scope/name"]


def test_npm_installs_globally_in_the_home_and_on_path(box, install, real):
    script = f"{NPMRC}; npm install -g bynpm >&2; command -v bynpm; bynpm"
    output = install(box, script, packages.npm_registry(HOST, "bynpm"), f"Bearer {real}")
    assert output == ["/home/sandbox/.local/bin/bynpm", "hello from bynpm"]


def test_cargo_fetches_a_crate(box, install, real):
    script = f"""
        export CARGO_REGISTRIES_MOCK_INDEX=sparse+https://{HOST}/ CARGO_REGISTRIES_MOCK_TOKEN=$TOKEN
        export CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS=cargo:token
        cargo new project; cd project
        echo 'bycargo = {{ version = "1", registry = "mock" }}' >>Cargo.toml
        cargo fetch; cat ~/.cargo/registry/src/*/bycargo-1.0.0/src/lib.rs
    """.strip()
    assert install(box, script, packages.cargo_registry(HOST, "bycargo"), real) == ["// hello from bycargo"]
