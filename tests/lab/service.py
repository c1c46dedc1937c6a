"""A server for an exposed port, to run inside a sandbox. It answers with the request's head, and echoes frames."""

import base64
import hashlib
import socketserver
import sys

WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        head = list(iter(lambda: self.rfile.readline().strip(), b""))
        fields = {name.lower(): value for name, _, value in (line.partition(b": ") for line in head[1:])}
        print(head[0].decode(), flush=True)
        if key := fields.get(b"sec-websocket-key"):
            return self.echo_frames(base64.b64encode(hashlib.sha1(key + WEBSOCKET_GUID).digest()))
        body = b"\n".join([*head, self.rfile.read(int(fields.get(b"content-length", 0)))])
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    def echo_frames(self, accept):
        upgrade = b"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " + accept
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n%b\r\n\r\n" % upgrade)
        while len(start := self.rfile.read(6)) == 6:  # Short frames only.
            kind, size, mask = start[0], start[1] & 0x7F, start[2:]
            self.wfile.write(bytes([kind, size, *(b ^ mask[at % 4] for at, b in enumerate(self.rfile.read(size)))]))
            if kind == 0x88:
                return


if __name__ == "__main__":
    with socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Handler) as server:
        print("listening", flush=True)
        server.serve_forever()
