"""The suite that every driver has to pass. It knows only the command and the SDK; `local/` holds the rest."""

import contextlib
import time

import pytest

from lab import images, syscalls


@pytest.fixture(scope="session")
def busybox_image(registry, stockade, tmp_path_factory):
    """In the registry, and pulled into the shared install."""
    layout = images.write_layout(
        tmp_path_factory.mktemp("busybox"),
        images.busybox_layer(),
        images.layer({"app/greeting": "hello\n", "app/old": "x", "etc/passwd": "admin:x:1000:1000::/root:/bin/sh\n"}),
        images.layer({"app/.wh.old": ""}),
        Env=["PATH=/bin", "FLAVOUR=plain", "SIZE=small"],
        WorkingDir="/app",
        User="root",
        Entrypoint=["echo", "entry"],
        Cmd=["default"],
    )
    reference = registry.push(layout, "tools/busybox:v1")
    stockade.ok("image", "pull", reference, env=registry.login())
    return reference


@pytest.fixture
def small_install(fresh_stockade):
    """Makes an install whose home is on a file system of its own, of so many bytes."""
    with contextlib.ExitStack() as stack:

        def make(size):
            top = (install := fresh_stockade()).home
            syscalls.mount_tmpfs(top, f"size={size},mode=700")
            stack.callback(top.rmdir)
            stack.callback(syscalls.detach, top)
            install.home = top / "home"
            install.env["STOCKADE_HOME"] = str(install.home)
            return stack.enter_context(install)

        yield make


@pytest.fixture
def download(internet):
    """Starts a download from api.example.com that never ends by itself, and returns once it flows."""

    def endless(_, sock):
        sock.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        while True:
            sock.sendall(b"tick\n" * 20)
            time.sleep(0.05)

    internet.route("/endless", endless)
    with contextlib.ExitStack() as stack:

        def start(box):
            curl = 'curl --http1.1 -sN -H "Authorization: Bearer $TOKEN" https://api.example.com/endless'
            execution = stack.enter_context(box.stream(curl, timeout=30))
            assert next(iter(execution)).data.startswith(b"tick")
            return execution

        yield start
