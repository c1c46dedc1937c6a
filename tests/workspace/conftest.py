"""What a sandbox sees of the host's folders, under each local runtime."""

import contextlib
import os
import socket
from types import SimpleNamespace

import pytest

from lab.box import Box
from lab.project import REPOSITORY, Project


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """A project that belongs to someone other than root, and a toolchain beside it."""
    owner = (os.getuid(), os.getgid()) if os.getuid() else (4321, 4322)
    base = tmp_path_factory.mktemp("folders")
    project, tools = base / "my project, v2", base / "tools"
    (tools / "bin").mkdir(parents=True)
    project.mkdir(0o700)
    (base / "outside").write_text("outside\n")
    (project / "link").symlink_to(base / "outside")
    for file, text, mode in (
        (project / "private", "private\n", 0o600),
        (project / "set-id", "program\n", 0o4755),
        (tools / "bin" / "greet", "#!/bin/sh\necho hello\n", 0o700),
    ):
        file.write_text(text)
        os.chown(file, *owner)
        file.chmod(mode)
    with contextlib.ExitStack() as stack:
        for folder in (project, tools):
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(folder / "socket"))
            server.listen()
            os.mkfifo(folder / "pipe")
            for path in (folder, folder / "socket", folder / "pipe"):
                os.chown(path, *owner)
        yield SimpleNamespace(base=base, project=project, tools=tools, owner=owner)


@pytest.fixture(scope="session")
def project_box(stockade, folders):
    with Box(stockade, "--workspace", folders.project, "--mount", folders.tools) as box:
        yield box


@pytest.fixture
def project(stockade):
    """An empty folder."""
    with contextlib.closing(Project(stockade)) as made:
        yield made


@pytest.fixture
def repository(project):
    """The same, with one commit."""
    project.sh(REPOSITORY)
    return project
