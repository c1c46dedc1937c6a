"""What the work fetches: a package index and a registry from nginx, a git server, and a model that streams."""

import base64
import contextlib
import json
import shutil
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

import lab
from bench.origin import HOST, Origin, serve
from bench.page import ROOT
from bench.processes import BenchError
from proxy.clients.mocks import git_server, sites

FILES_PORT = 8443
FILES = f"{HOST}:{FILES_PORT}"
EVENTS, EVENT_SECONDS = 1000, 0.001  # Ten times as fast as a fast model.


@contextlib.contextmanager
def serving(internet: lab.Internet, folder: Path) -> Iterator[Origin]:
    """All on one host, which answers to the real token alone."""
    (files := folder / "files").mkdir()
    _wheels(files / "wheels")
    _npm_packages(files / "npm")
    _repository(folder / "project.git")
    with serve(internet, FILES_PORT, site=folder) as origin:
        git = git_server.backend(folder, f"Bearer {origin.token}")

        def answer(request: lab.Request) -> Iterator[bytes]:
            return _model_reply(request, origin.token) if request.path == "/v1/messages" else git(request)

        with sites.serving(internet, HOST, answer):
            yield origin


def _wheels(folder: Path) -> None:
    """Stockade's own dependencies."""
    if not (wheelhouse := ROOT / "build/wheelhouse").joinpath(".done").exists():
        raise BenchError("the packages are missing: run `make bench-work`")
    for wheel in wheelhouse.glob("*.whl"):
        (project := folder / wheel.name.partition("-")[0].lower().replace("_", "-")).mkdir(parents=True)
        shutil.copy(wheel, project)
        (project / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel.name}">{wheel.name}</a>')


def _npm_packages(folder: Path) -> None:
    """The web project of the workspace's tests, with a lock file that names this host."""
    projects = ROOT / "build/projects"
    shutil.copytree(projects / "web", folder)
    lock = json.loads((folder / "package-lock.json").read_text())
    for package in filter(lambda each: "resolved" in each, lock["packages"].values()):
        name = base64.b64decode(package["integrity"].removeprefix("sha512-")).hex()
        package["resolved"] = f"https://{FILES}/files/npm/{name}.tgz"
        if (cached := projects / "npm/_cacache/content-v2/sha512" / name[:2] / name[2:4] / name[4:]).exists():
            shutil.copy(cached, folder / f"{name}.tgz")  # The others are for other platforms.
    (folder / "package-lock.json").write_text(json.dumps(lock))


def _repository(folder: Path) -> None:
    """The source of Python's standard library, packed as a forge keeps it."""
    left_out = shutil.ignore_patterns("site-packages", "__pycache__", "config-*", "lib-dynload")
    shutil.copytree(sysconfig.get_path("stdlib"), folder, ignore=left_out)
    for command in (["init"], ["add", "."], ["commit", "--message", "All"], ["repack", "-adbq"]):
        git_server.git(folder, "-c", "init.defaultBranch=main", "-c", "gc.auto=0", *command)


def _model_reply(request: lab.Request, token: str) -> Iterator[bytes]:
    def events() -> Iterator[bytes]:
        began = time.monotonic()
        for number in range(EVENTS):
            time.sleep(max(0, began + number * EVENT_SECONDS - time.monotonic()))
            delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": f" {number}"}}
            yield f"event: content_block_delta\ndata: {json.dumps(delta)}\n\n".encode()

    if request.header("Authorization") != f"Bearer {token}":
        return iter([lab.response(status=401)])
    return sites.chunked(events(), headers=[("Content-Type", "text/event-stream")])
