"""Makes the few requests with which `downloads` learns about an index. A login goes to the index's own origin alone."""

import http.client
import os
import ssl
import time
import urllib.request
from typing import NamedTuple
from urllib.parse import urljoin

from stockade.client.dependencies.host_tools import NoAnswer
from stockade.client.dependencies.urls import Index, Url
from stockade.model import limits

_REDIRECTS = 4


class Reply(NamedTuple):
    """The last answer, and each URL on the way to it."""

    visited: list[str]
    status: int
    text: str


def get(index: Index, url: str, accept: str = "*/*", most: int = limits.INDEX_PAGE_BYTES) -> Reply:
    """Reads up to `most` bytes. Raises NoAnswer."""
    visited, deadline = [url], time.monotonic() + limits.INDEX_SECONDS
    try:
        opener = _opener(index.ca_file)
        while len(visited) <= _REDIRECTS:
            target = Url.parse("/".join(visited[-1].split("/")[:3]))
            if target is None or target.is_local or target.scheme not in ("https", index.url.scheme):
                raise NoAnswer("it leads to a URL that a sandbox could not call")
            headers = {"Accept": accept, "User-Agent": "stockade"}
            if index.authorization and target.scheme == "https" and target.origin == index.url.origin:
                headers["Authorization"] = index.authorization
            request = urllib.request.Request(visited[-1], headers=headers)
            with opener.open(request, timeout=limits.INDEX_SECONDS) as response:
                if response.status // 100 != 3 or "Location" not in response.headers:
                    return Reply(visited, response.status, _text(response, most, deadline))
                visited.append(urljoin(visited[-1], response.headers["Location"]))
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        words = getattr(cause, "verify_message", None) or getattr(cause, "strerror", None)
        raise NoAnswer(words.lower() if words else "it gave no answer in time, or none in HTTP") from None
    raise NoAnswer("it redirects too often")


def _text(response: http.client.HTTPResponse, most: int, deadline: float) -> str:
    body = bytearray()
    while len(body) < most and (piece := response.read1(most - len(body))):
        body += piece
        if time.monotonic() > deadline:
            raise TimeoutError
    return body.decode(errors="replace")


def _opener(ca_file: str | None) -> urllib.request.OpenerDirector:
    """Without the handlers that follow redirects or open files."""
    context = ssl.create_default_context()
    for file in (ca_file, os.environ.get("STOCKADE_EXTRA_CA")):
        if file and os.path.isfile(file):
            context.load_verify_locations(file)
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=context))
    opener.add_handler(urllib.request.UnknownHandler())
    return opener
