"""What is large is lent and not copied, and still nothing of the host's is written but through the journal."""

import socket
import subprocess

import pytest

pytestmark = pytest.mark.slow

LARGE = "truncate -s 200M"


def copied_kib(project):
    return int(subprocess.run(["du", "-sk", project.stockade.home / "folders"], capture_output=True).stdout.split()[0])


@pytest.fixture
def project(fresh_stockade, project):
    project.stockade = fresh_stockade()
    return project


def test_a_large_file_is_read_through_and_its_change_is_written_back(repository):
    repository.sh(f"echo start > data.bin; {LARGE} data.bin")
    box = repository.box()

    assert box.ok("head -1 data.bin; stat -c %s /workspace/data.bin") == f"start\n{200 << 20}\n"
    assert copied_kib(repository) < 5000
    box.ok("echo START | dd of=data.bin conv=notrunc status=none")
    assert repository.sh("head -1 data.bin") == "START\n"
    repository.ok("undo")
    assert repository.sh("head -1 data.bin") == "start\n"


def test_a_large_ignored_folder_is_lent_without_its_secrets(repository):
    repository.sh(
        f"echo data >> .gitignore; mkdir -p data/old data/redo; {LARGE} data/big\n"
        f"echo PASSWORD=hunter2 > data/old/.env\n"
        "for f in edited gone redo/a; do echo 1 > data/$f; done"
    )
    before = repository.files()

    result = repository.run(
        "cd data; cat old/.env; echo 2 >> edited; rm -r gone redo; mkdir redo new; echo 3 > redo/b; echo 4 > new/c"
    )

    assert (result.stdout[:29], copied_kib(repository) < 5000) == ("PASSWORD=stockade_placeholder", True)
    listing = "cd data; find . -type f -size -2 ! -name .env | sort | xargs grep ."
    expected = "./edited:1\n./edited:2\n./new/c:4\n./redo/b:3\n"
    assert (repository.sh(listing), repository.run(listing).stdout) == (expected, expected)
    repository.ok("undo", "--sandbox", repository.stockade.json("workspace", "log", cwd=repository.path)[1]["sandbox"])
    assert repository.files() == before


def test_large_dependencies_are_lent_and_the_sandboxs_own_last_until_the_host_installs(project):
    project.sh(f"mkdir -p node_modules/a; echo host > node_modules/a/index.js; {LARGE} node_modules/a/big")
    project.run("echo agent > node_modules/a/index.js")

    assert ((project / "node_modules/a/index.js").read_text(), copied_kib(project) < 5000) == ("host\n", True)
    assert project.run("cat node_modules/a/index.js").stdout == "agent\n"
    project.sh("mkdir node_modules/b")
    assert project.run("cat node_modules/a/index.js; ls node_modules").stdout == "host\na\nb\n"


def test_no_socket_or_pipe_of_the_hosts_is_alive_inside_even_one_made_later(repository):
    repository.sh(f"mkdir node_modules ../tools; {LARGE} node_modules/big")
    box = repository.box("--mount", repository.base / "tools")
    folders = [repository.path, repository / "node_modules", repository.base / "tools"]
    attempt = """
        import json, os, socket, sys
        def works(act):
            try:
                return act() or True
            except OSError:
                return False
        print(json.dumps([[
            works(lambda: socket.socket(socket.AF_UNIX).connect(f"{each}/socket")),
            works(lambda: os.close(os.open(f"{each}/pipe", os.O_WRONLY | os.O_NONBLOCK))),
        ] for each in sys.argv[1:]]))
    """
    with repository._stack as stack:
        for folder in folders:
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(folder / "socket"))
            server.listen()
            repository.sh("mkfifo -m 666 pipe", cwd=folder)
            (folder / "socket").chmod(0o777)
            stack.enter_context((folder / "pipe").open("r+b", 0))

        assert box.python(attempt, *folders) == [[False, False]] * 3
        on_host = subprocess.run(["python3", "-c", "if 1:" + attempt, *folders], capture_output=True, text=True)
        assert on_host.stdout == "[[true, true], [true, true], [true, true]]\n"
