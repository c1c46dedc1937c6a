"""Makes the HTTPS calls to an issuer of tokens. Strangers cause them, so their number, time and size are bounded."""

import asyncio
import json
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode, urlsplit

import urllib3

from stockade.concurrency.threads import start_thread
from stockade.model import limits
from stockade.model.errors import InvalidInput, Unavailable
from stockade.model.text import printable
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.hosts import Host

Document = dict[str, Any]

_ACCEPTED = "application/json, application/jwk-set+json"  # Kubernetes gives its keys only as the second.


class IssuerClient:
    """Follows no redirect. Each call has a thread of its own, so an issuer that hangs takes none of the database's."""

    def __init__(self, roots: str, proxy: CorporateProxy | None) -> None:
        self._context, self._proxy = ssl.create_default_context(cadata=roots), proxy
        self._under_way = 0

    async def get(self, url: str, headers: Mapping[str, str] | None = None) -> Document:
        status, document = await self._call(url, None, headers or {})
        if status != 200:
            raise Unavailable(f"{url} answered with status {status}; check the issuer, and the sign-on settings")
        return document

    async def post(self, url: str, form: Mapping[str, str], headers: Mapping[str, str]) -> Document:
        """The answer, or OAuth's form of a refusal: a document with `error`."""
        fields = {**headers, "Content-Type": "application/x-www-form-urlencoded"}
        status, document = await self._call(url, urlencode(form), fields)
        if status != 200 and (status >= 500 or not document.get("error")):
            raise Unavailable(f"{url} answered with status {status}; try again later")
        return document

    async def _call(self, url: str, body: str | None, headers: Mapping[str, str]) -> tuple[int, Document]:
        if self._under_way >= limits.ISSUER_CALLS:
            raise Unavailable(f"too many calls to {urlsplit(url).netloc} are under way; try again")
        self._under_way += 1
        call = asyncio.wrap_future(start_thread(lambda: self._request(url, body, headers)))
        call.add_done_callback(self._count_ended)  # With its thread, which may outlast this wait.
        if not (await asyncio.wait([call], timeout=limits.ISSUER_SECONDS))[0]:
            raise Unavailable(f"the issuer at {urlsplit(url).netloc} does not answer; try again later")
        return call.result()

    def _count_ended(self, call: asyncio.Future[Any]) -> None:
        self._under_way -= 1
        call.exception()  # Else asyncio logs one that nobody waited for.

    def _request(self, url: str, body: str | None, headers: Mapping[str, str]) -> tuple[int, Document]:
        try:
            with self._pool_for(url) as pool:
                reply = pool.request(
                    "GET" if body is None else "POST",
                    url,
                    body=body,
                    headers={**headers, "Accept": _ACCEPTED},
                    timeout=limits.ISSUER_SECONDS,
                    retries=False,
                    redirect=False,
                    preload_content=False,
                    decode_content=False,
                )
                with reply:
                    data = reply.read(limits.ISSUER_REPLY_BYTES + 1)
        except (urllib3.exceptions.HTTPError, InvalidInput) as error:
            raise Unavailable(f"cannot reach the issuer at {urlsplit(url).netloc}: {_cause(error)}") from None
        document = as_document(data) if len(data) <= limits.ISSUER_REPLY_BYTES else None
        if document is None and reply.status == 200:
            size = f"at most {limits.ISSUER_REPLY_BYTES} bytes"
            raise Unavailable(f"{url} gave no JSON object of {size}; check the sign-on settings")
        return reply.status, document or {}

    def _pool_for(self, url: str) -> urllib3.PoolManager:
        parts, proxy = urlsplit(url), self._proxy
        if proxy is None or proxy.is_bypassed(Host.parse(parts.hostname or ""), parts.port or 443):
            return urllib3.PoolManager(ssl_context=self._context)
        login = {"Proxy-Authorization": f"Basic {proxy.basic.reveal().decode()}"} if proxy.basic else {}
        return urllib3.ProxyManager(f"http://{proxy.place}", proxy_headers=login, ssl_context=self._context)


def as_document(data: bytes) -> Document | None:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); give the server its CA in STOCKADE_EXTRA_CA"
    return f"{printable(str(getattr(error, 'strerror', None) or error))[:200]}; try again later"
