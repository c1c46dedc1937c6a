import json
from dataclasses import dataclass

import pytest

_POST = """
import http.client, json, sys
host, method, path, headers = sys.argv[1:]
connection = http.client.HTTPSConnection(host, timeout=100)
connection.request(method, path, sys.stdin.buffer.read() or None, json.loads(headers))
reply = connection.getresponse()
json.dump([reply.status, {name.lower(): each for name, each in reply.getheaders()}, reply.read().decode()], sys.stdout)
"""


@dataclass
class Reply:
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def reason(self):
        return self.headers.get("stockade-reason")


@pytest.fixture(scope="session")
def send():
    """One request from inside a `Box`. A body that is not bytes goes as JSON."""

    def call(box, url, body=b"", method="POST", headers=None):
        host, _, path = url.partition("/")
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = json.dumps({"Content-Type": "application/json", **(headers or {})})
        argv = ["python3", "-c", _POST, host, method, f"/{path}", fields]
        return Reply(*json.loads(box.stockade.ok("exec", box.name, "--", *argv, input=data, text=False, timeout=120)))

    return call


@pytest.fixture(scope="session")
def policy_file(tmp_path_factory):
    def write(text):
        (file := tmp_path_factory.mktemp("inspectors") / "policy.yaml").write_text(text)
        return file

    return write
