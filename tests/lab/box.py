"""One running sandbox, driven through the real command."""

import json
import textwrap
from datetime import UTC, datetime

import lab
from stockade.model.spec import HOME, LAUNCHERS, SYSTEM_PATH

_SEND = """
import socket, ssl, sys
address, port, sni = sys.argv[1:]
sock = socket.create_connection((address, int(port)), timeout=30)
if sni:
    sock = ssl.create_default_context().wrap_socket(sock, server_hostname=sni)
try:
    sock.sendall(sys.stdin.buffer.read())
    while data := sock.recv(65536):
        sys.stdout.buffer.write(data)
except (ConnectionError, ssl.SSLEOFError):
    pass
"""


def mounted(folder):
    """The options that show a folder of clients inside, with its programs on PATH."""
    if lab.VARIANT != "cluster":
        return ["--mount", folder]
    # The lab's cluster lends the folder by itself, so the server does not know of it.
    path = f"PATH={LAUNCHERS}:{HOME}/.local/bin:{folder}/bin:{SYSTEM_PATH}"
    return ["-e", path] if (folder / "bin").is_dir() else []


class Box:
    def __init__(self, stockade, *options, env=None, existing=None):
        self.stockade = stockade
        self.forget()
        self.name = existing or stockade.ok("sandbox", "create", *options, env=env).strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stockade("sandbox", "delete", self.name)  # The test may have deleted it.

    def exec(self, *argv, **options):
        return self.stockade("exec", self.name, "--", *argv, **options)

    def popen(self, *argv, **options):
        return self.stockade.popen("exec", self.name, "--", *argv, **options)

    def sh(self, script, **options):
        return self.exec("sh", "-c", script, **options)

    def ok(self, script, **options):
        """The output of a script that must succeed."""
        return self.stockade.ok("exec", self.name, "--", "sh", "-ec", script, **options)

    def python(self, source, *args, **options):
        """What a program printed, read as JSON."""
        argv = ["python3", "-c", textwrap.dedent(source), *args]
        return json.loads(self.stockade.ok("exec", self.name, "--", *argv, **options))

    def curl(self, arguments, **options):
        """`arguments` pass through the sandbox's shell, so they can name its variables."""
        return self.sh(f"curl -sS --http1.1 --max-time 60 {arguments}", **options)

    def send(self, data, address, port=80, sni=""):
        """Send bytes as they are, inside TLS if there is an `sni`, and return all that comes back."""
        argv = ["python3", "-c", _SEND, address, port, sni]
        return self.stockade.ok("exec", self.name, "--", *argv, input=data, text=False)

    def forget(self):
        """Leave the records so far out of `records` and `denials`."""
        self._since = datetime.now(UTC).isoformat()

    def records(self, **fields):
        found = self.stockade.audit("--sandbox", self.name, "--since", self._since)
        return [each for each in found if all(each.get(name) == value for name, value in fields.items())]

    def denials(self):
        """The reason and the host of each."""
        return {(each["reason"], each.get("host")) for each in self.records(verdict="deny")}
