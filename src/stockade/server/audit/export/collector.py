"""Exports audit records to an OpenTelemetry collector. No message shows its URL, its headers or its responses."""

import contextlib
import email.utils
import gzip
import http.client
import re
import ssl
import time
from http import HTTPStatus
from urllib.parse import unquote_to_bytes, urlsplit

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.secret import Secret
from stockade.model.version import version
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.hosts import Host
from stockade.server.audit.export import otlp
from stockade.server.audit.export.destination import NotDelivered, TooLarge
from stockade.server.store.records import Record

_PROTOBUF = "application/x-protobuf"
_OWN_HEADERS = ("content-type", "content-encoding", "content-length", "transfer-encoding")
_URL, _HEADERS = "STOCKADE_EXPORT_OTLP", "STOCKADE_EXPORT_OTLP_HEADERS"


class Collector:
    """The `Destination` that speaks OTLP over HTTP."""

    name = "otlp"

    def __init__(self, url: str, headers: str, roots: str, proxy: CorporateProxy | None) -> None:
        try:
            parts = urlsplit(url.strip())
            if parts.scheme not in ("http", "https") or "@" in parts.netloc or parts.query or parts.fragment:
                raise ValueError
            if not re.fullmatch(r"[!-~]*", parts.path):
                raise ValueError
            host, port = Host.parse(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80)
        except (ValueError, InvalidInput):
            fix = f"with no query or password, which go into {_HEADERS}"
            raise InvalidInput(f"{_URL} must look like https://collector.example.com:4318, {fix}") from None
        path = parts.path.rstrip("/")
        self._path = path if path.endswith("/v1/logs") else f"{path}/v1/logs"
        self._headers, self._version = _parse_headers(headers), version()
        is_local = host.address.is_loopback if host.address else host.text == "localhost"
        if parts.scheme == "https":
            way = None if is_local or proxy is None or proxy.is_bypassed(host, port) else proxy
            self._connection = _over_tls(host.text, port, roots, way)
        elif self._headers and not is_local:
            raise InvalidInput(f"{_HEADERS} would cross the network unencrypted; give {_URL} an https:// URL")
        else:
            self._connection = http.client.HTTPConnection(host.text, port, timeout=limits.EXPORT_SECONDS)

    def send(self, records: list[Record]) -> int:
        reply, body = self._post(gzip.compress(otlp.request(records, self._version), 1))
        if reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            raise TooLarge("the collector answered 413; let it take larger requests")
        if not 200 <= reply.status < 300:
            # OTLP would have most of these dropped. But a wrong token or path is soon mended, and a record is not.
            fix = {401: _HEADERS, 403: _HEADERS, 404: _URL}.get(reply.status, "its log")
            raise NotDelivered(f"the collector answered {reply.status}; check {fix}", _retry_after(reply))
        kind = reply.headers.get_content_type()
        with contextlib.suppress(ValueError):
            if kind != "text/html":  # Such as a login page.
                return min(otlp.rejected(body), len(records)) if kind == _PROTOBUF else 0
        raise NotDelivered(f"what answered does not speak OTLP; check {_URL}")

    def _post(self, body: bytes) -> tuple[http.client.HTTPResponse, bytes]:
        headers: dict[str, str | bytes] = {"User-Agent": f"stockade/{self._version}"}
        headers |= {name: value.reveal() for name, value in self._headers.items()}
        headers |= {"Content-Type": _PROTOBUF, "Content-Encoding": "gzip"}
        was_open = self._connection.sock is not None
        try:
            self._connection.request("POST", self._path, body, headers)
            reply = self._connection.getresponse()
            answer = reply.read(limits.EXPORT_REPLY_BYTES)
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            if was_open and isinstance(error, ConnectionError | ssl.SSLEOFError):  # It had closed an idle connection.
                return self._post(body)
            raise NotDelivered(_cause(error)) from None
        if not reply.isclosed():
            self._connection.close()
        return reply, answer


def _over_tls(host: str, port: int, roots: str, proxy: CorporateProxy | None) -> http.client.HTTPConnection:
    context = ssl.create_default_context(cadata=roots)
    first = (proxy.place.host.text, proxy.place.port) if proxy else (host, port)
    connection = http.client.HTTPSConnection(*first, timeout=limits.EXPORT_SECONDS, context=context)
    if proxy is not None:
        login = {"Proxy-Authorization": f"Basic {proxy.basic.reveal().decode()}"} if proxy.basic else {}
        connection.set_tunnel(host, port, login)
    return connection


def _parse_headers(text: str) -> dict[str, Secret]:
    """As in OTEL_EXPORTER_OTLP_HEADERS."""
    headers = {}
    for pair in filter(str.strip, text.split(",")):
        name, _, encoded = map(str.strip, pair.partition("="))
        value = unquote_to_bytes(encoded.encode(errors="surrogateescape"))
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and re.fullmatch(rb"[!-~][ -~]*", value)):
            fix = "like Authorization=Bearer%20abc,X-Tenant=ops, with a comma in a value as %2C"
            raise InvalidInput(f"{_HEADERS} is not a list of NAME=VALUE; write it {fix}")
        if name.lower() in _OWN_HEADERS:
            raise InvalidInput(f"{_HEADERS}: Stockade sets {name} itself; leave it out")
        headers[name] = Secret(value)
    return headers


def _cause(error: OSError | http.client.HTTPException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the collector's certificate is not trusted ({error.verify_message}); see STOCKADE_EXTRA_CA"
    if isinstance(error, OSError):
        return f"cannot reach the collector: {error.strerror or error}"
    return f"what answered does not speak HTTP/1.1; {_URL} needs the port for OTLP over HTTP, usually 4318"


def _retry_after(reply: http.client.HTTPResponse) -> float:
    text = reply.headers.get("Retry-After", "").strip()
    try:
        return float(text) if text.isdecimal() else email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
