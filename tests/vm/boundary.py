"""Runs the boundary suite in the virtual machine, as root. Usage: python -m vm.boundary [PYTEST'S ARGUMENTS]"""

import shlex
import sys
import tempfile
from pathlib import Path

from vm.machine import SOURCE, booted

SUITE_SECONDS = 6 * 3600


def main(arguments):
    with tempfile.TemporaryDirectory() as folder, booted(Path(folder)) as machine:
        machine.ok(
            "apt-get install --yes runc nftables catatonit busybox-static e2fsprogs skopeo umoci git-lfs gcc-multilib"
        )
        machine.ok(f"uv pip install --python /srv/lab --no-deps {SOURCE}")
        pytest = f"cd {SOURCE}; /srv/lab/bin/pytest {shlex.join(arguments or ['tests/boundary'])}"
        result = machine.run(pytest, timeout=SUITE_SECONDS)
    print(result.stdout, result.stderr)
    return result.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
