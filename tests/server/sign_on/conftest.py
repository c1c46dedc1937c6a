import copy
import json

import pytest

from lab.provider import CLIENT, PUBLIC_CLIENT, ROLES, SECRET, Provider
from lab.remote import Remote


class SignOnInstall(Remote):
    def __init__(self, internet, folder, settings, **variables):
        (folder / "secret").write_text(f"{SECRET}\r\n")
        (file := folder / "sign-on.yaml").write_text(json.dumps(settings))
        super().__init__(internet, {"STOCKADE_SIGN_ON": file, **variables})
        self.url = f"https://localhost:{self.port}"

    def holder(self, token=None, **variables):
        """The install as another machine sees it. Unless given a token, it has none."""
        holder = copy.copy(self)
        holder.token = token
        holder.env = {name: value for name, value in self.env.items() if not name.startswith("STOCKADE_")}
        holder.env |= {"STOCKADE_HOME": "/dev/null", "STOCKADE_SERVER": self.url, "STOCKADE_SERVER_CA": self.ca_file}
        holder.env = holder._environment({"STOCKADE_TOKEN": token, **variables})
        return holder

    def records(self, action):
        return [{"actor": None} | each for each in self.audit() if each.get("action") == action]


@pytest.fixture(scope="session")
def new_install(session_internet, tmp_path_factory):
    def make(settings, **variables):
        return SignOnInstall(session_internet, tmp_path_factory.mktemp("sign-on"), settings, **variables)

    return make


@pytest.fixture(scope="session")
def idle_provider(session_internet, tmp_path_factory):
    return Provider(session_internet, tmp_path_factory.mktemp("provider"), 9443)


@pytest.fixture(scope="session")
def server(new_install, idle_provider):
    """It starts while its provider is down."""
    people = {"issuer": idle_provider.issuer, "client-id": CLIENT, "client-secret-file": "secret", "roles": ROLES}
    rules = [{"subject": "nightly", "user": "builds"}]
    jobs = {"name": "jobs", "issuer": idle_provider.issuer, "audience": "urn:stockade", "rules": rules}
    with new_install({"people": people, "workloads": [jobs]}) as install:
        yield install


@pytest.fixture(scope="session")
def public_server(new_install, idle_provider):
    """With no client secret, users' own names, and short logins."""
    people = {"issuer": idle_provider.issuer, "client-id": PUBLIC_CLIENT, "roles": ROLES, "session": "3s"}
    with new_install({"people": people | {"name-claim": "preferred_username"}}) as install:
        yield install


@pytest.fixture(scope="session")
def provider(idle_provider, server, public_server):
    with idle_provider.running(server.url, public_server.url):
        yield idle_provider
