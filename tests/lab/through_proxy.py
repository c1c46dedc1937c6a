"""Connections to a sandbox's gateway from the test itself, through the forward proxy, for bytes that no tool sends."""

import base64
import socket
import ssl
from urllib.parse import urlsplit

import h2.config
import h2.connection
import h2.events


class Gateway:
    def __init__(self, box):
        self._url = urlsplit(box.stockade.ok("sandbox", "proxy-url", box.name).strip())
        self._ca = box.stockade.json("sandbox", "get", box.name)["ca_certificate"]

    def context(self, protocol):
        context = ssl.create_default_context(cadata=self._ca)
        context.set_alpn_protocols([protocol])
        return context

    def tunnel(self, host, port):
        sock = socket.create_connection((self._url.hostname, self._url.port), 30)
        login = base64.b64encode(f"{self._url.username}:{self._url.password}".encode()).decode()
        place = f"{host}:{port}"
        sock.sendall(
            f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\nProxy-Authorization: Basic {login}\r\n\r\n".encode()
        )
        assert sock.recv(4096).startswith(b"HTTP/1.1 200")
        return sock

    def tls(self, host, port, protocol="http/1.1"):
        return self.context(protocol).wrap_socket(self.tunnel(host, port), server_hostname=host)

    def http2(self, host, port):
        return Http2(self.tls(host, port, "h2"), f"{host}:{port}")


class Http2:
    """A client that checks nothing that it sends."""

    def __init__(self, sock, authority):
        self.sock, self.authority = sock, authority
        config = h2.config.H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)
        self.state = h2.connection.H2Connection(config)
        self.state.initiate_connection()
        self.status, self.bodies, self.trailers, self.ends = {}, {}, {}, {}
        self.is_closed = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sock.close()

    def request(self, path, method="GET", headers=(), end=True, authority=None):
        number = self.state.get_next_available_stream_id()
        start = {":method": method, ":scheme": "https", ":authority": authority or self.authority, ":path": path}
        self.state.send_headers(number, [*start.items(), *headers], end_stream=end)
        return number

    def until(self, condition):
        while not condition() and not self.is_closed:
            try:
                self.sock.sendall(self.state.data_to_send())
                data = self.sock.recv(65536)
            except (ConnectionError, ssl.SSLError):
                data = b""
            self.is_closed = not data
            for event in self.state.receive_data(data):
                self._note(event)

    def finish(self, number):
        """The stream's status; None if it, or the connection, ended without one."""
        self.until(lambda: number in self.ends)
        return self.status.get(number)

    def _note(self, event):
        match event:
            case h2.events.ResponseReceived():
                self.status[event.stream_id] = int(dict(event.headers)[b":status"])
            case h2.events.DataReceived():
                self.bodies[event.stream_id] = self.bodies.get(event.stream_id, b"") + event.data
                self.state.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case h2.events.TrailersReceived():
                self.trailers[event.stream_id] = dict(event.headers)
            case h2.events.StreamEnded():
                self.ends[event.stream_id] = "whole"
            case h2.events.StreamReset():
                self.ends.setdefault(event.stream_id, event.error_code.name)
            case h2.events.ConnectionTerminated():
                self.is_closed = True
