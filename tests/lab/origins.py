"""HTTP/1.1 servers, plain and TLS, that log every connection and request."""

import contextlib
import itertools
import ssl

from lab import routes
from lab.listener import Listener
from lab.network import LINK_LOCAL_MOCK, ORIGIN_V4, ORIGIN_V6, OTHER_V4
from lab.request import Request

ADDRESSES = (ORIGIN_V4, ORIGIN_V6, OTHER_V4, LINK_LOCAL_MOCK)
PLAIN_PORTS = (80, 8080)
TLS_PORTS = (443, 8443)


class Origins:
    def __init__(self, network, authority):
        self.connections = []
        self.requests = []
        self.handlers = {}
        self._authority = authority
        self._contexts = {}
        self._ids = itertools.count(1)
        self._listeners = [
            Listener(network.bind(address, port), self._serve)
            for address, port in itertools.product(ADDRESSES, PLAIN_PORTS + TLS_PORTS)
        ]

    def clear(self):
        self.connections.clear()
        self.requests.clear()
        self.handlers.clear()

    def close(self):
        for listener in self._listeners:
            listener.close()

    def _serve(self, sock):
        address, port = sock.getsockname()[:2]
        self.connections.append((address, port))
        if port in PLAIN_PORTS:
            return self._converse(sock, address, port, tls=False, sni=None)
        with self._context(address).wrap_socket(sock, server_side=True) as tls:
            self._converse(tls, address, port, tls=True, sni=tls.sni)
            tls.settimeout(1)
            tls.unwrap()  # close_notify, which tells the end of a body from a cut.

    def _converse(self, sock, address, port, tls, sni):
        number = next(self._ids)
        with sock.makefile("rb") as reader:
            while self._exchange(Request(number, address, port, tls, sni), reader, sock):
                pass

    def _exchange(self, request, reader, sock):
        request.read_line(reader)
        self.requests.append(request)  # Already now, so that a request which is cut short shows too.
        request.read_headers(reader)
        if (request.header("Expect") or "").lower() == "100-continue":
            sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        with contextlib.suppress(ValueError):
            request.read_body(reader)
        if not request.complete:
            sock.sendall(routes.response(b"bad framing\n", 400))
            return False
        return self.handlers.get(request.path, routes.answer)(request, sock)

    def _context(self, name):
        if name not in self._contexts:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._authority.issue(name))
            context.set_alpn_protocols(["http/1.1"])
            context.sni_callback = self._choose_certificate
            self._contexts[name] = context
        return self._contexts[name]

    def _choose_certificate(self, tls, sni, _context):
        tls.sni = sni
        if sni:
            tls.context = self._context(sni.lower())
