"""nginx on the internet's side of the lab. It offers HTTP/2, and on HOST it answers 200 to the real token alone."""

import base64
import contextlib
import http.client
import secrets
import ssl
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import lab
from bench import sdk_requests
from bench.processes import BenchError, serving

HOST = "api.example.com"
DIRECT_HOST = "files.example.com"  # It asks for no token.
LARGE_BYTES = 32 << 20
ADDRESS = lab.SPARE_V4

CONFIG = """
daemon off;
worker_processes 1;
worker_rlimit_nofile 20000;
pid {folder}/nginx.pid;
events {{ worker_connections 16384; }}
http {{
    access_log off;
    keepalive_requests 1000000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    root {folder};
    ssl_protocols TLSv1.2 TLSv1.3;
    ssl_certificate {cert};
    ssl_certificate_key {key};
    map_hash_bucket_size 256;
    map $http_authorization $is_logged_in {{ default 0; "Bearer {token}" 1; "Basic {login}" 1; }}
    server {{
        listen {address}:{port} ssl http2 backlog=4096;
        if ($is_logged_in = 0) {{ return 401; }}
        location /files/ {{ root {site}; }}
        location = /1k {{ return 200 "{kilobyte}"; }}
        location {responses} {{ return 200 "{kilobyte}"; }}
        location = /v1/messages {{  # Unlike `return`, this answers only when the whole body has come.
            client_max_body_size 0; client_body_buffer_size 33m;
            proxy_pass_request_body off; proxy_set_header Content-Length "";
            proxy_pass http://unix:{folder}/model;
        }}
    }}
    server {{
        listen unix:{folder}/model;
        return 200 '{{"usage": {{"input_tokens": 50000, "output_tokens": 100}}}}';
    }}
    server {{
        listen {address}:{port};
        server_name {direct_host};
    }}
}}
"""


@dataclass(frozen=True)
class Origin:
    token: str
    ca_file: Path


@contextlib.contextmanager
def serve(
    internet: lab.Internet, port: int = 443, token: str | None = None, site: Path | None = None
) -> Iterator[Origin]:
    """The folder `files` of `site` is served too."""
    origin = Origin(token or secrets.token_hex(20), internet.ca_file)
    cert, key = internet.issue(HOST)
    for name in (HOST, DIRECT_HOST):
        internet.resolver.set(name, ADDRESS)
    with tempfile.TemporaryDirectory(prefix="nginx-") as folder:
        config = Path(folder, "nginx.conf")
        Path(folder).chmod(0o711)
        Path(folder, "large").write_bytes(secrets.token_bytes(LARGE_BYTES))
        names = {"folder": folder, "address": ADDRESS, "direct_host": DIRECT_HOST, "cert": cert, "key": key}
        answers = {"responses": sdk_requests.FOLDER, "kilobyte": secrets.token_hex(512), "site": site or folder}
        logins = {"token": origin.token, "login": base64.b64encode(f"x:{origin.token}".encode()).decode()}
        config.write_text(CONFIG.format(**names, **answers, **logins, port=port))
        with serving(internet.command(["nginx", "-e", "stderr", "-c", config]), (ADDRESS, port)):
            if (_status(origin, port, origin.token), _status(origin, port, "placeholder")) != (200, 401):
                raise BenchError("nginx does not tell the real token from another")
            yield origin


def _status(origin: Origin, port: int, token: str) -> int:
    context = ssl.create_default_context(cafile=origin.ca_file)
    with contextlib.closing(http.client.HTTPSConnection(HOST, port, context=context, timeout=10)) as connection:
        connection.request("GET", "/1k", headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status
