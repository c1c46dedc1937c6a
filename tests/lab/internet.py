"""The far side of the lab: a resolver, origins and a CA, in a network of their own."""

import contextlib
import tempfile
from pathlib import Path

from lab.authority import Authority
from lab.listener import Listener
from lab.namespaces import LabError, inside
from lab.network import ORIGIN_V4, Network
from lab.origins import Origins
from lab.resolver import Resolver


class Internet:
    def __enter__(self):
        if not inside():
            raise LabError("call lab.enter() first: the machine's own network is never changed")
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-")))
            folder.chmod(0o755)  # Processes that have dropped root read the CA file too.
            authority = Authority(folder)
            self.network = stack.enter_context(contextlib.closing(Network()))
            self.resolver = stack.enter_context(contextlib.closing(Resolver(self.network)))
            self._origins = stack.enter_context(contextlib.closing(Origins(self.network, authority)))
            self._listeners = stack.enter_context(contextlib.ExitStack())
            self._stack = stack.pop_all()
        self.ca_file = authority.ca_file
        self.issue = authority.issue
        self.connections = self._origins.connections  # (address, port) that each was made to
        self.requests = self._origins.requests
        return self

    def __exit__(self, *_):
        self._stack.close()

    def route(self, path, handler):
        """Answer `path` with `handler(request, socket)`. The connection stays open if it returns True."""
        self._origins.handlers[path] = handler

    def listen(self, port, handler, address=ORIGIN_V4):
        """Serve another TCP port with `handler(socket)`, for protocols other than HTTP."""

        def serve(sock):
            self.connections.append((address, port))
            handler(sock)

        self._listeners.callback(Listener(self.network.bind(address, port), serve).close)

    def command(self, argv):
        """The command line that runs `argv` on the internet's side."""
        return ["nsenter", f"--net={self.network.path}", "--", *map(str, argv)]

    def clear(self):
        """Forget what was logged, and every name, route and port that a test added."""
        self._listeners.close()
        self._origins.clear()
        self.resolver.clear()
