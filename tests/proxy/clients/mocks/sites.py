"""An HTTPS server on the usual port, whose answers come from a function that sees the whole request."""

import contextlib
import socket
import ssl

import lab
from lab.listener import Listener


class WholeRequest(lab.Request):
    def read_body(self, reader):
        self.body = b"".join(self._pieces(reader))


class Site:
    """`answer(request)` returns a response as bytes, or yields it in pieces."""

    def __init__(self, internet, name, answer):
        self.name, self.requests, self._answer = name, [], answer
        self._connections, self._internet, self._others = [], internet, {}
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(*internet.issue(name))
        self._tls.sni_callback = lambda tls, asked, own: setattr(tls, "context", self._others.get(asked, own))
        internet.resolver.set(name, lab.SPARE_V4)
        self._listener = Listener(internet.network.bind(lab.SPARE_V4, 443), self._serve)

    def also_as(self, name):
        self._others[name] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._others[name].load_cert_chain(*self._internet.issue(name))
        self._internet.resolver.set(name, lab.SPARE_V4)

    def close(self):
        """With its connections, which the gateway would keep for the next test."""
        self._listener.close()
        self.hang_up()

    def hang_up(self):
        for connection in self._connections:
            with connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def seen(self, header="Authorization"):
        """Each path that was asked for, with the header's last value there."""
        return {request.path: request.header(header) for request in self.requests}

    def _serve(self, sock):
        self._connections.append(sock.dup())
        with self._tls.wrap_socket(sock, server_side=True) as tls, tls.makefile("rb") as reader:
            while True:
                request = WholeRequest(0, lab.SPARE_V4, 443, True, self.name)
                request.read_line(reader)
                request.read_headers(reader)
                if request.header("Expect"):
                    tls.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.read_body(reader)
                request.reader = reader  # For an answer that upgrades the connection.
                self.requests.append(request)
                reply = self._answer(request)
                for piece in [reply] if isinstance(reply, bytes) else reply:
                    tls.sendall(piece)


def serving(internet, name, answer):
    return contextlib.closing(Site(internet, name, answer))


def chunked(pieces, status=200, headers=()):
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers)
    yield f"HTTP/1.1 {status} Status\r\n{fields}Transfer-Encoding: chunked\r\n\r\n".encode()
    for piece in pieces:
        yield b"%x\r\n%b\r\n" % (len(piece), piece)
    yield b"0\r\n\r\n"


def private_files(files, authorization):
    """Answers from a table of path: (content type, body), and only to one who is logged in."""

    def answer(request):
        if request.header("Authorization") != authorization:
            return lab.response(status=401, headers=[("WWW-Authenticate", 'Basic realm="mock"')])
        if request.path not in files:
            return lab.response(status=404)
        kind, body = files[request.path]
        whole = lab.response(body, headers=[("Content-Type", kind)])
        return whole.removesuffix(body) if request.method == "HEAD" else whole

    return answer
