"""Boots the image of `build-image` under QEMU, with no network device, and runs commands in it."""

import base64
import contextlib
import json
import secrets
import shlex
import socket
import subprocess
import time
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
IMAGE = CHECKOUT / "build/vm"
SOURCE = "/srv/stockade"  # The checkout, in the machine.
BOOT_SECONDS, COMMAND_SECONDS = 1200, 1800  # The processor is emulated, and ten to twenty times slower.

# A real login, by sshd on the machine's own loopback. It lasts until `log_out`, as a terminal's would.
SSH = "ssh -q -o StrictHostKeyChecking=no -o ControlMaster=auto -o ControlPersist=yes -o ControlPath=/run/login-%r"


@contextlib.contextmanager
def booted(folder):
    """The image stays as it is: what the machine writes goes to a temporary file."""
    assert (IMAGE / "disk").exists(), "there is no image: run `make test-vm`"
    options = {
        "-accel": "tcg",
        "-icount": "shift=0",  # Its clock counts instructions, so no time-out inside depends on the speed outside.
        "-cpu": "Nehalem",  # hyperscan needs SSSE3, and AVX is slow to emulate.
        "-m": "3G",
        "-display": "none",
        "-nic": "none",
        "-serial": f"file:{folder}/console.log",
        "-kernel": IMAGE / "kernel",
        "-initrd": IMAGE / "initrd",
        "-append": "root=/dev/vda console=ttyS0 quiet mitigations=off norandmaps",  # These two are slow to emulate.
        "-drive": f"file={IMAGE}/disk,format=raw,if=virtio,snapshot=on",
        "-chardev": f"socket,id=agent,path={folder}/agent,server=on,wait=off",
    }
    argv = ["qemu-system-x86_64", "-nodefaults", *(str(word) for pair in options.items() for word in pair)]
    argv += ["-device", "virtio-rng", "-device", "virtio-serial", "-device", "virtserialport,chardev=agent,name=agent"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as qemu:
        try:
            while not (folder / "agent").exists():
                assert qemu.poll() is None, "QEMU did not start"
                time.sleep(0.1)
            with contextlib.closing(Machine(folder)) as machine:
                machine.await_boot()
                machine.copy_checkout()
                yield machine
        finally:
            qemu.kill()


class Machine:
    def __init__(self, folder):
        self._console, self._received = folder / "console.log", b""
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(f"{folder}/agent")

    def close(self):
        self._socket.close()

    def run(self, script, user=None, input=b"", timeout=COMMAND_SECONDS):
        """In the login session of `user`, or else as root in a service."""
        argv = ["bash", "-ec", script]
        if user is not None:
            argv = [*SSH.split(), f"{user}@localhost", shlex.join(["bash", "-lec", script])]
        request = {"id": secrets.token_hex(8), "argv": argv, "input": base64.b64encode(input).decode()}
        self._socket.settimeout(timeout)
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        while request["id"].encode() not in (line := self._next_line()):  # The answer to one that was given up.
            pass
        return subprocess.CompletedProcess(script, *json.loads(line)[1:])

    def ok(self, script, user=None, **options):
        result = self.run(script, user, **options)
        assert result.returncode == 0, f"{script} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        return result.stdout

    def copy_checkout(self):
        """As it is now, with the changes that are not yet committed."""
        listing = "git ls-files -z --cached --others --exclude-standard"
        packing = f"{listing} | tar -cz --null --no-recursion --ignore-failed-read -T -"
        archive = subprocess.check_output(packing, shell=True, cwd=CHECKOUT)
        self.ok(f"mkdir -p {SOURCE}; tar -xzC {SOURCE}; chmod -R a+rX {SOURCE}", input=archive)

    def log_out(self, user):
        self.ok(f"{SSH} -O exit {user}@localhost")

    def reboot(self):
        self.await_boot(self.ok("cat /proc/sys/kernel/random/boot_id; systemd-run --on-active=1 systemctl reboot"))

    def await_boot(self, earlier=None):
        deadline = time.monotonic() + BOOT_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                result = self.run("cat /proc/sys/kernel/random/boot_id", timeout=10)
                if result.returncode == 0 and result.stdout != earlier:
                    return
                time.sleep(2)
        raise AssertionError(f"the machine did not come up:\n{self._console.read_text(errors='replace')[-4000:]}")

    def _next_line(self):
        while b"\n" not in self._received:
            piece = self._socket.recv(1 << 16)
            assert piece, "QEMU has ended"
            self._received += piece
        line, _, self._received = self._received.partition(b"\n")
        return line
