"""A client that speaks to the console as its page does."""

import contextlib
import http.client
import json
import ssl
from urllib.parse import urlsplit


def link_of(install):
    return install.json("console")["url"]


class Visitor:
    """Holds a new link, and after `log_in` a session."""

    def __init__(self, install):
        self.url = urlsplit(link_of(install))
        self.origin, self.bearer = f"{self.url.scheme}://{self.url.netloc}", self.url.fragment
        self._ca_file = install.env.get("STOCKADE_SERVER_CA")

    def log_in(self):
        status, body = self.ask("POST", "/console/session")
        assert status == 200, body
        self.bearer = body["session"]
        return self

    def get(self, route):
        status, body = self.ask("GET", f"/v1/{route}")
        assert status == 200, body
        return body

    def ask(self, method, target, body=None, **headers):
        """The status and the body. The reply's fields are left in `headers`."""
        if self.url.scheme == "https":
            tls = ssl.create_default_context(cafile=self._ca_file)
            connection = http.client.HTTPSConnection(self.url.netloc, context=tls, timeout=60)
        else:
            connection = http.client.HTTPConnection(self.url.netloc, timeout=60)
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        usual = {"Authorization": f"Bearer {self.bearer}", "Content-Type": "application/json"}
        with contextlib.closing(connection):
            connection.request(method, target, body and json.dumps(body), usual | given)
            reply = connection.getresponse()
            data, self.headers = reply.read(), reply.headers
        return reply.status, json.loads(data) if data and reply.headers.get_content_subtype() == "json" else data
