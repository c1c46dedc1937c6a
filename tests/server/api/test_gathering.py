"""On a cluster, any server lists and answers the questions of all."""

import asyncio
import json
import socket

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from starlette.requests import Request
from yarl import URL

from stockade.server.cluster.gathering import ask_each


def gathered(method, path, token="good"):
    """Through a server that has ended, and two that have one question each."""
    answers = []

    def server(own):
        async def handle(request):
            if request.headers["authorization"] != "good":
                return web.json_response({}, status=401)
            if request.method == "GET":
                return web.json_response([{"id": own, "created": own}])
            if request.path != f"/{own}":
                return web.json_response({}, status=404)
            answers.append((own, await request.json()))
            return web.Response(status=204)

        return RawTestServer(handle)

    async def receive():
        return {"type": "http.request", "body": b"" if method == "GET" else b'{"answer": "once"}'}

    async def run():
        async with server("b") as first, server("a") as second, aiohttp.ClientSession() as session:
            with socket.socket() as ended:
                ended.bind(("127.0.0.1", 0))
                ports = ended.getsockname()[1], first.port, second.port
                urls = [URL(f"http://127.0.0.1:{port}{path}") for port in ports]
                request = Request({"type": "http", "method": method}, receive)
                return await ask_each(session, urls, {"authorization": token}, request)

    response = asyncio.run(run())
    return response.status_code, json.loads(response.body or "null"), answers


def test_lists_are_joined_oldest_first():
    assert [each["id"] for each in gathered("GET", "/")[1]] == ["a", "b"]
    assert gathered("GET", "/", token="bad")[0] == 401


def test_answer_reaches_the_server_that_has_the_question():
    assert gathered("POST", "/a") == (204, None, [("a", {"answer": "once"})])
    assert gathered("POST", "/c") == (404, {}, [])
