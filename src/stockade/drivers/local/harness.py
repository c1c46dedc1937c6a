"""The files that every sandbox gets, whatever its image holds."""

from pathlib import Path

from stockade.drivers.driver import Plan
from stockade.drivers.local import java_trust, programs
from stockade.model.spec import FILE_TOOLS, GID, HOME, TRUST_BUNDLE, UID, USER

FIRST_PROCESS = "/.stockade/init"

# Where other distributions and libraries look for roots.
_OTHER_BUNDLES = ("/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt")


def write(root: Path, plan: Plan) -> None:
    files = {
        "/etc/passwd": (
            "root:x:0:0:root:/root:/usr/sbin/nologin\n"
            f"{USER}:x:{UID}:{GID}:{USER}:{HOME}:/bin/sh\n"
            "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"
        ),
        "/etc/group": f"root:x:0:\ntty:x:5:\n{USER}:x:{GID}:\nnogroup:x:65534:\n",
        "/etc/hostname": f"{plan.name}\n",
        "/etc/hosts": f"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 {plan.name}\n",
        "/etc/resolv.conf": "nameserver 127.0.0.53\nsearch .\n",  # Any address would reach the stub.
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        TRUST_BUNDLE: plan.trust_bundle,
    }
    for name, text in files.items():
        _place(root, name).write_text(text)
    for name in _OTHER_BUNDLES:
        _place(root, name).symlink_to(TRUST_BUNDLE)
    _place(root, java_trust.STORE).write_bytes(java_trust.key_store(plan.trust_bundle))
    for name in java_trust.OTHER_STORES:
        _place(root, name).symlink_to(java_trust.STORE)
    _place(root, "/etc/mtab").symlink_to("/proc/self/mounts")
    for name in ("proc", "sys", "dev"):
        (root / name).mkdir()


def static_programs() -> dict[str, str]:
    """Where each appears in a sandbox, and its path on the host. They need no library of the image's."""
    found = {FIRST_PROCESS: programs.path_of("catatonit")}
    if busybox := programs.locate("busybox"):
        found[FILE_TOOLS] = busybox
    return found


def _place(root: Path, name: str) -> Path:
    path = root / name.lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
