"""The host image has the host's /etc, without its secrets."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from lab import syscalls
from lab.box import Box
from lab.ordinary_user import as_root
from lab.waiting import eventually

pytestmark = pytest.mark.slow

SECRET = "hunter2-of-the-host"
SECRET_FILES = {
    "equals.ini": f"[db]\npassword = {SECRET}\n",
    "spaces.conf": f"bindpw {SECRET}\n",
    "settings.xml": f"<server><password>{SECRET}</password></server>\n",
    "settings.php": f"<?php $config = ['dbpass' => '{SECRET}'];\n",
    "settings.json": f'{{"apiKey": "{SECRET}"}}\n',
    "mirror.list": f"deb https://user:{SECRET}@mirror.example.com/ stable\n",
    "server.pem": f"subject=x\n-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n",
    ".env": f"ANYTHING={SECRET}\n",
    "api-token": SECRET,
    "binary.db": f"\0{SECRET}",
}


@pytest.fixture
def folder():
    """In /etc, and seen only in the lab."""
    with contextlib.ExitStack() as stack:
        with as_root():
            syscalls.mount_tmpfs(Path("/etc/opt"), "mode=755")
        stack.callback(syscalls.detach, Path("/etc/opt"))
        yield Path("/etc/opt")


def test_php_has_the_hosts_extensions_and_settings(plain_box):
    argv = ["php", "-r", "print_r(get_loaded_extensions()); print_r(ini_get_all(null, false));"]

    inside = plain_box.exec(argv).stdout

    assert b"SimpleXML" in inside
    assert inside == subprocess.check_output(argv, env={"PATH": "/usr/bin"})


def test_any_programs_settings_enter_and_no_secret_does(fresh_stockade, folder):
    install = fresh_stockade()  # Its server starts after the mount.
    for name, text in SECRET_FILES.items():
        (folder / name).write_text(text)
    (folder / "program.conf").write_text(f"colour = blue\n# password = {SECRET}\npassword =\n")
    (folder / "closed").mkdir(0o750)
    for name, mode in (("private", 0o640), ("closed/file", 0o644)):
        (folder / name).write_text(SECRET)
        (folder / name).chmod(mode)
    for name in ("private", "closed"):  # The agent's own ids, as root and without.
        os.chown(folder / name, os.getuid() or 1000, os.getgid() or 1000)

    with Box(install) as box:
        assert box.ok("cd /etc/opt; find . ! -type d; cat *.conf") == "./program.conf\ncolour = blue\n\npassword =\n"

        (folder / "program.conf").write_text("colour = red\n")
        (folder / "later.ini").write_text(f"token = {SECRET}\n")
        assert install.sh("cat /etc/opt/*", "--name", "red").stdout == "colour = red\n"
        assert box.ok("cat /etc/opt/*").startswith("colour = blue\n\n")

    (folder / "program.conf").write_text("colour = green\n")
    assert install.sh("cat /etc/opt/*", "--name", "green").stdout == "colour = green\n"  # Named, so with no spare.
    eventually(lambda: len(list(install.home.glob("layers/*/*/files/opt"))) == 1)
