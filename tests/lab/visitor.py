"""Both ends of an exposed port."""

import urllib.error
import urllib.request
from pathlib import Path

from websockets.sync.client import connect

PORT = 8000
SERVING = {"ports": [PORT], "command": ["python3", "-c", Path(__file__).with_name("service.py").read_text(), PORT]}


def visit(url, headers=None, body=None):
    """The status, the headers and the text."""
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, body, headers or {}), timeout=30)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.headers, reply.read().decode()


def websocket(url):
    return connect(url.replace("http", "ws", 1))
