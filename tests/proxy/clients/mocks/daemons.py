"""A real PostgreSQL and a real sshd on the internet's side, each with a folder and users of its own."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import lab
from lab import servers
from lab.waiting import eventually

POSTGRES = Path("/usr/lib/postgresql/15/bin")
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
SSHD_CONFIG = """
ListenAddress {address}:22
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
AuthenticationMethods publickey
AllowUsers guest
Subsystem sftp internal-sftp
"""
SSHD_USERS = "sshd:*:100:65534::/run/sshd:/bin/false\nguest:*:4242:4242::/:/bin/sh\n"
# In mounts of its own, so that the machine needs no such user or folder.
SSHD_START = """
mount -t tmpfs -o mode=755 run /run; mkdir /run/sshd; mount --bind passwd /etc/passwd
exec /usr/sbin/sshd -D -f "$PWD/config" -E "$PWD/log"
"""


@contextlib.contextmanager
def postgres(internet, name, password):
    """Yields its log. It takes the user `agent` over TLS alone."""
    with tempfile.TemporaryDirectory(prefix="postgres-") as temporary:
        folder = Path(temporary)
        (folder / "password").write_text(password)
        (folder / "hba").write_text("hostssl all agent all scram-sha-256\n")
        for source, file in zip(internet.issue(name), ("cert", "key"), strict=True):
            Path(shutil.copy(source, folder / file)).chmod(0o600)
        for path in (folder, *folder.iterdir()):
            shutil.chown(path, 65534)
        initdb = [POSTGRES / "initdb", "--no-sync", "--no-locale", "-U", "agent", "--pwfile=password", "-A", "reject"]
        subprocess.run([*AS_NOBODY, *initdb, "data"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        settings = [f"--listen_addresses={lab.SPARE_V4}", "--port=5432", "--unix_socket_directories=", "--fsync=off"]
        settings += ["--ssl=on", f"--ssl_cert_file={folder}/cert", f"--ssl_key_file={folder}/key"]
        settings += [f"--hba_file={folder}/hba", "--log_connections=on", "--log_statement=all"]
        argv = internet.command([*AS_NOBODY, POSTGRES / "postgres", "-D", "data", *settings])
        with (
            (log := folder / "log").open("w") as out,
            servers.running(argv, lab.SPARE_V4, 5432, cwd=folder, stderr=out),
        ):
            eventually(lambda: "ready to accept" in log.read_text() and "connection received" in log.read_text())
            yield log


@contextlib.contextmanager
def sshd(internet):
    """Yields its folder, which holds its `log`, and the keys `host` and `user`. It takes the user `guest`."""
    with tempfile.TemporaryDirectory(prefix="sshd-") as temporary:
        (folder := Path(temporary)).chmod(0o755)
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "config").write_text(SSHD_CONFIG.format(address=lab.SPARE_V4, folder=folder))
        (folder / "passwd").write_text(SSHD_USERS)
        argv = internet.command(["unshare", "--mount", "sh", "-ec", SSHD_START])
        with servers.running(argv, lab.SPARE_V4, 22, cwd=folder):
            yield folder
