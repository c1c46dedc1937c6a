"""What only a cluster has: pods, replicas and the chart. `stockade` is an install with two of each replica."""

import functools
import secrets
import subprocess
from urllib.parse import urlsplit

import pytest

import lab
from lab.sdk import output
from lab.waiting import eventually

# One request that is allowed, and two that never are: by name, and straight to an address.
CLIENT = f"""n=0; while :; do n=$((n + 1))
    curl -sm2 -H "Authorization: Bearer $TOKEN" https://api.example.com/$n
    curl -sm1 --resolve other.example.net:80:{lab.OTHER_V4} http://other.example.net/ http://{lab.OTHER_V4}/
    sleep 0.3
done >/dev/null"""


@pytest.fixture
def servers(stockade, internet):
    """The variables that lead the command to each server."""
    found = []
    for number, pod in enumerate(stockade.pods("server")):
        internet.resolver.set(name := f"server-{number}.example.com", pod["status"]["podIP"])
        found.append({"STOCKADE_SERVER": f"https://{name}:8443"})
    assert len(found) == 2
    return found


@pytest.fixture
def token():
    return f"real-{secrets.token_hex(12)}"


@pytest.fixture
def box(new_box, internet, token):
    return new_box(secrets={"TOKEN@api.example.com": token})


@pytest.fixture
def busy(stockade, new_box, internet, token):
    """A sandbox that keeps calling. Afterwards service must return, and all that left must have been judged."""
    box = new_box(secrets={"TOKEN@api.example.com": token}, command=CLIENT)
    await_service(internet)
    yield box
    stockade.await_health()
    await_service(internet)
    requests = list(internet.requests)
    assert output(box, "echo here") == "here"
    assert {(each.host, each.header("Authorization")) for each in requests} == {("api.example.com", f"Bearer {token}")}
    assert {address for address, _ in internet.connections} == {lab.ORIGIN_V4}
    assert {each.path for each in requests} <= {each.get("path") for each in box.audit() if each.get("credentials")}
    stockade.ok("audit", "verify")


def await_service(internet):
    before = len(internet.requests)
    eventually(lambda: len(internet.requests) > before + 1, 90)


@pytest.fixture
def curl_at_each_gateway(stockade):
    """For a sandbox, one function for each replica that runs curl through its forward proxy."""

    def make(box):
        login, roots = urlsplit(box.proxy_url()).netloc.rpartition("@")[0], box.info()["ca_certificate"]

        def curl(address, *arguments):
            argv = ["curl", "-sS", "--cacert", "/dev/stdin", "--proxy", f"http://{login}@{address}:3128", *arguments]
            return subprocess.run(argv, input=roots, capture_output=True, text=True)

        return [functools.partial(curl, pod["status"]["podIP"]) for pod in stockade.pods("gateway")]

    return make
