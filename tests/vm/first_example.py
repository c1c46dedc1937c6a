"""Runs in the virtual machine, as root: raises the mock internet, and has a user type the README's first example.

Usage: python -m vm.first_example USER. It prints the promises that were broken, as JSON.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from lab import RESOLVER_V4, Internet, namespaces
from lab.main_job import MainJob
from vm.machine import SSH


class Login:
    """Stands for `lab.Stockade`."""

    def __init__(self, user, ca_file):
        self._user, self._ca_file = user, ca_file

    def __call__(self, *arguments, cwd=None):
        if cwd is not None:
            subprocess.run(["chown", "-R", f"{self._user}:", cwd], check=True)
        script = f"cd {cwd or '~'}; STOCKADE_EXTRA_CA={self._ca_file} stockade {shlex.join(arguments)}"
        argv = [*SSH.split(), f"{self._user}@localhost", shlex.join(["bash", "-lec", script])]
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def audit(self):
        return [json.loads(line) for line in self("audit", "--json").stdout.splitlines()]


def main(user):
    assert os.path.exists("/dev/virtio-ports/agent"), "this changes the machine's network, so it is for the VM alone"
    os.environ[namespaces.MARKER] = os.readlink("/proc/self/ns/net")
    Path("/etc/resolv.conf").write_text(f"nameserver {RESOLVER_V4}\n")
    with Internet() as internet:
        stockade = Login(user, internet.ca_file)
        stockade("server", "stop")
        job = MainJob(internet, stockade, tempfile.mkdtemp(dir=os.path.expanduser(f"~{user}")))
        print(json.dumps([promise for promise, kept in job.promises().items() if not kept]))
        print(job.results, file=sys.stderr)
        stockade("server", "stop")


if __name__ == "__main__":
    main(sys.argv[1])
