"""Real servers as origins: nginx, and Node with a scripted set of routes."""

import contextlib
import json
import socket
import subprocess
import tempfile
from pathlib import Path

from lab.network import SPARE_V4
from lab.waiting import eventually

NGINX = """
daemon off;
user root;
pid {folder}/nginx.pid;
events {{ worker_connections 4096; }}
http {{
    log_format seen escape=json '{{"method":"$request_method","target":"$request_uri","path":"$uri",'
        '"version":"$server_protocol","id":"$http_x_id","connection":$connection}}';
    access_log {folder}/log seen;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    ssl_certificate {cert};
    ssl_certificate_key {key};
    server {{ listen {address}:{port} ssl; location / {{ return 200 ok; }} }}
    server {{ listen {address}:{http2_port} ssl http2; keepalive_requests 50; location / {{ return 200 ok; }} }}
}}
"""


class Server:
    """On SPARE_V4. It logs a JSON line for each request."""

    def __init__(self, log):
        self._log, self._skipped = log, 0

    def seen(self):
        lines = self._log.read_bytes()[self._skipped :].split(b"\n")[:-1]
        return [json.loads(line.decode(errors="replace"), strict=False) for line in lines]

    def forget(self):
        self._skipped = self._log.stat().st_size


@contextlib.contextmanager
def running(argv, address, port, **options):
    with subprocess.Popen(list(map(str, argv)), stdin=subprocess.DEVNULL, **options) as process:
        try:
            eventually(lambda: _accepts(process, address, port))
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def nginx(internet, name, port):
    """HTTP/1.1 on `port`. On the next one HTTP/2 too, where it ends each connection after 50 requests."""
    cert, key = internet.issue(name)
    with tempfile.TemporaryDirectory(prefix="nginx-") as folder:
        config = Path(folder, "nginx.conf")
        places = {"address": SPARE_V4, "port": port, "http2_port": port + 1}
        config.write_text(NGINX.format(folder=folder, cert=cert, key=key, **places))
        with running(internet.command(["nginx", "-e", "stderr", "-c", config]), SPARE_V4, port + 1):
            yield Server(Path(folder, "log"))


@contextlib.contextmanager
def node(internet, name, port):
    """HTTP/1.1 alone on `port`, HTTP/2 alone on the next, and HTTP/2 without TLS on the one after."""
    with tempfile.NamedTemporaryFile(prefix="node-") as log:
        argv = ["node", Path(__file__).with_name("origin.js"), SPARE_V4, port, *internet.issue(name), log.name]
        with running(internet.command(argv), SPARE_V4, port + 2):
            yield Server(Path(log.name))


def _accepts(process, address, port):
    assert process.poll() is None, f"{process.args} ended with {process.returncode}"
    with contextlib.suppress(OSError), socket.create_connection((address, port), 1):
        return True
