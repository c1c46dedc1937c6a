"""Single sign-on from the chart's values: a person at a real provider, and one of the cluster's service accounts."""

import copy

import pytest
from playwright.sync_api import expect

from lab import sdk
from lab.browser import chromium
from lab.console_page import new_page
from lab.provider import CLIENT, ROLES, SECRET, Provider, log_in_on_page, log_in_with_command

pytestmark = pytest.mark.slow


def test_people_and_service_accounts_are_known_to_every_server(stockade, cluster, internet, tmp_path):
    def kubectl(*words):
        return cluster.kubectl("-n", stockade.name, *words)

    provider = Provider(internet, tmp_path, 9443)
    kubectl("create", "secret", "generic", "sign-on", f"--from-literal=client-secret={SECRET}")
    kubectl("create", "serviceaccount", "runner")
    accounts = {
        "name": "k8s",
        "issuer": "https://kubernetes.default.svc.cluster.local",
        "audience": "stockade",
        "keys": "cluster",
        "rules": [{"subject": f"system:serviceaccount:{stockade.name}:runner", "user": "runner"}],
    }
    people = {"issuer": provider.issuer, "clientId": CLIENT, "existingSecret": "sign-on", "roles": ROLES}
    stockade.upgrade(signOn={"people": people, "workloads": [accounts]})
    stockade.await_health()

    caller = copy.copy(stockade)
    caller.env = stockade.env | {"STOCKADE_TOKEN": "", "STOCKADE_HOME": str(tmp_path / "home")}
    with provider.running(stockade.env["STOCKADE_SERVER"]), chromium() as browser, new_page(browser) as page:
        status, said = log_in_with_command(provider, caller, provider.account("alice", "engineers"))
        assert status == 0, said
        page.goto(stockade.env["STOCKADE_SERVER"])
        log_in_on_page(page, "alice")
        expect(page.locator("#who")).to_have_text("sso:alice@example.com · user")
    assert {caller.json("server", "status")["user"] for _ in range(8)} == {"sso:alice@example.com"}

    caller.env["STOCKADE_TOKEN_FILE"] = str(file := tmp_path / "token")
    for account, audience, said in (("default", "stockade", "no rule"), ("runner", "other", "ask for the audience")):
        file.write_text(kubectl("create", "token", account, f"--audience={audience}"))
        assert said in caller("sandbox", "list").stderr
    file.write_text(kubectl("create", "token", "runner", "--audience=stockade"))
    box = sdk.create(caller)
    assert [box.exec(["true"]).exit_code for _ in range(8)] == [0] * 8  # Some are passed on to the other server.
    assert box.info()["owner"] == "k8s:runner"
    box.delete()
