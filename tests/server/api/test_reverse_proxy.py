"""The command and the SDK behind a real nginx, which ends each body that has no length by closing the connection."""

import asyncio
import copy
import os
import socket

import pytest

from lab import sdk, servers
from stockade import AsyncSandbox, NotFound, Sandbox, Unavailable
from stockade.model.spec import MARKED_DOWNLOAD

pytestmark = pytest.mark.slow

CONFIG = """
daemon off;
user root;
pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {cert};
        ssl_certificate_key {key};
        chunked_transfer_encoding off;
        sub_filter_types application/json;  # A filter drops the length.
        sub_filter never-said never-said;
        location / {{
            if ($arg_path = cut) {{ rewrite ^ /cut last; }}
            proxy_pass https://127.0.0.1:{server};
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $http_connection;
            proxy_read_timeout 7d;
            proxy_request_buffering off;
            client_max_body_size 0;
        }}
        # What is left of a download whose server dies.
        location /cut {{ default_type {marked}; return 200 "half of a file, and no mark after it!"; }}
    }}
}}
"""


@pytest.fixture(scope="module")
def proxied(remote, session_internet, tmp_path_factory):
    folder, (cert, key) = tmp_path_factory.mktemp("nginx"), session_internet.issue("localhost")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    places = {"folder": folder, "port": port, "server": remote.port}
    (config := folder / "nginx.conf").write_text(CONFIG.format(cert=cert, key=key, marked=MARKED_DOWNLOAD, **places))
    caller = copy.copy(remote.caller("behind-nginx"))
    caller.env["STOCKADE_SERVER"] = f"https://localhost:{port}"
    with servers.running(["nginx", "-e", "stderr", "-c", config], "127.0.0.1", port):
        yield caller


def test_the_sdk_gets_whole_bodies(proxied, tmp_path):
    data = os.urandom(3_000_000)
    (tmp_path / "sent").write_bytes(data)

    with sdk.pointed_at(proxied), Sandbox.create() as box:
        box.copy_in(tmp_path / "sent", "file")
        box.copy_out("file", tmp_path / "back")
        box.write_file("empty", "")

        assert box.read_file("file") == (tmp_path / "back").read_bytes() == data
        assert box.read_file("empty") == b""
        assert box.exec(["cat"], stdin=data).stdout == data
        assert asyncio.run(asyncio.run(AsyncSandbox.get(box.name)).read_file("file")) == data
        with pytest.raises(NotFound, match="missing"):
            box.read_file("missing")
        with pytest.raises(Unavailable, match="lost"):
            box.read_file("cut")


def test_the_command_gets_whole_bodies(proxied):
    result = proxied.sh("cat", input="through\n")

    assert (result.returncode, result.stdout, result.stderr) == (0, "through\n", "")
    assert proxied.json("server", "status")["user"] == "behind-nginx"
