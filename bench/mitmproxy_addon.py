"""Gives mitmproxy Stockade's work: swap the placeholder for the token, and log each request first."""

import json
import os
import time

from mitmproxy.http import HTTPFlow

HOST = os.environ["HOST"]
PLACEHOLDER = f"Bearer {os.environ['PLACEHOLDER']}"
REAL = f"Bearer {os.environ['TOKEN']}"
LOG = os.open(os.environ["LOG"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def requestheaders(flow: HTTPFlow) -> None:
    request, host = flow.request, flow.client_conn.sni
    injected = host == HOST and request.headers.get("Authorization") == PLACEHOLDER
    line = {"time": time.time(), "host": host, "method": request.method, "path": request.path}
    os.write(LOG, f"{json.dumps({**line, 'injected': injected})}\n".encode())
    if injected:
        request.headers["Authorization"] = REAL
