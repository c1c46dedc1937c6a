"""Each client posts with the placeholder. The origin gets the real value and echoes it, and the client does not."""

import pytest

slow = pytest.mark.slow
FETCH = """
const headers = {Authorization: `Bearer ${process.env.TOKEN}`};
fetch(process.argv[1], {method: "POST", body: "hello", headers}).then(r => r.text()).then(console.log)
"""
PYTHON = "import os, sys; url = sys.argv[1]; headers = {'Authorization': 'Bearer ' + os.environ['TOKEN']}\n"
URLLIB = """
from urllib.request import Request, urlopen
print(urlopen(Request(url, b"hello", headers)).read().decode())
"""
STRICT = """
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen(urllib.request.Request(url, b"hello", headers), context=context).read().decode())
"""
REQUESTS = "import requests; print(requests.post(url, b'hello', headers=headers).text)"
HTTPX = """
import httpx
response = httpx.Client(http2={}).post(url, content=b"hello", headers=headers)
print(response.http_version, response.text)
"""
AIOHTTP = """
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session, session.post(url, data=b"hello", headers=headers) as response:
        print(await response.text())
asyncio.run(main())
"""


def shell(command):
    return ["sh", "-c", f'{command} "$0"']


@pytest.fixture
def check(internet, echo, real):
    def check(box, argv, version):
        result = box.exec(*argv, echo, timeout=150)
        assert result.stdout.split() == [*version.split(), "Bearer", box.placeholder], result.stderr
        seen = [(each.method, each.header("Authorization"), each.body) for each in internet.requests]
        assert seen == [("POST", f"Bearer {real}", b"hello")]

    return check


@pytest.mark.parametrize(
    ("argv", "version"),
    [
        pytest.param(shell('curl -d hello -H "Authorization: Bearer $TOKEN"'), "", id="curl"),
        pytest.param(shell('wget -O- --post-data hello --header "Authorization: Bearer $TOKEN"'), "", id="wget"),
        pytest.param(["node", "-e", FETCH], "", id="fetch"),
        pytest.param(["python3", "-c", PYTHON + URLLIB], "", id="urllib"),
        pytest.param(["python3", "-c", PYTHON + STRICT], "", id="strict-x509", marks=slow),
        pytest.param(shell("java $PROGRAMS/Fetch.java"), "HTTP_2", id="java", marks=slow),
        pytest.param(shell("go run $PROGRAMS/fetch.go"), "HTTP/2.0", id="go", marks=slow),
    ],
)
def test_program(box, check, argv, version):
    check(box, argv, version)


@slow
@pytest.mark.parametrize(
    ("source", "version"),
    [
        pytest.param(REQUESTS, "", id="requests"),
        pytest.param(HTTPX.format(False), "HTTP/1.1", id="httpx"),
        pytest.param(HTTPX.format(True), "HTTP/2", id="httpx-http2"),
        pytest.param(AIOHTTP, "", id="aiohttp"),
    ],
)
def test_library(python_box, check, source, version):
    check(python_box, ["python3", "-c", PYTHON + source], version)
