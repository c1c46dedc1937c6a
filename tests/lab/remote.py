"""An install whose API listens on TCP, and callers who reach it with a token."""

import copy
import http.client
import json
import ssl

from lab.command import Stockade


class Remote(Stockade):
    """Called directly, it is the machine's administrator on the Unix socket."""

    def __init__(self, internet, env=None, home=None):
        certificate, key = internet.issue("localhost")
        listening = {"STOCKADE_LISTEN": "127.0.0.1:0", "STOCKADE_TLS_CERT": certificate, "STOCKADE_TLS_KEY": key}
        super().__init__(internet.ca_file, listening | (env or {}), home=home)
        self.ca_file = str(internet.ca_file)
        self.tls = ssl.create_default_context(cafile=self.ca_file)
        self.ok("token", "list")
        self.port = int(self.json("server", "status")["listen"].rpartition(":")[2])
        self.token = self.token_id = None

    def caller(self, user, role="user", expires="1h"):
        """The same install, as a holder of a new token sees it from another machine."""
        made, caller = self.json("token", "create", user, "--role", role, "--expires", expires), copy.copy(self)
        caller.token, caller.token_id = made["token"], made["id"]
        caller.env = {name: value for name, value in self.env.items() if not name.startswith("STOCKADE_")} | {
            "STOCKADE_HOME": "/dev/null",
            "STOCKADE_SERVER": f"https://localhost:{self.port}",
            "STOCKADE_SERVER_CA": self.ca_file,
            "STOCKADE_TOKEN": caller.token,
        }
        return caller

    def request(self, method, target, body=None):
        """The status and the body, which is parsed if it is JSON."""
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection = http.client.HTTPSConnection("localhost", self.port, context=self.tls, timeout=60)
        try:
            sent = body if isinstance(body, bytes | None) else json.dumps(body)
            connection.request(method, target, sent, headers | {"Content-Type": "application/json"})
            reply = connection.getresponse()
            data = reply.read()
        finally:
            connection.close()
        return reply.status, json.loads(data) if data and reply.getheader(
            "Content-Type"
        ) == "application/json" else data
