"""Writes the top layer of a local sandbox's root file system: Stockade's own files, which no image can override."""

from pathlib import Path

from stockade.drivers.driver import Plan
from stockade.drivers.local import programs
from stockade.linux import harness
from stockade.model.spec import FILE_TOOLS, LAUNCHERS, TRUST_BUNDLE

FIRST_PROCESS = "/.stockade/init"
STAND_INS = "/.stockade/stand-ins"  # busybox, for a runtime under which the image's own programs fail.


def write(root: Path, plan: Plan) -> None:
    names = {
        "/etc/hostname": f"{plan.name}\n",
        "/etc/hosts": f"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 {plan.name}\n",
        "/etc/resolv.conf": "nameserver 127.0.0.53\nsearch .\n",  # Any address would reach the stub.
    }
    for name, text in names.items():
        _place(root, name).write_text(text)
    for name, content in harness.files(plan.trust_bundle).items():
        _place(root, name).write_bytes(content)
    (launcher := _place(root, f"{harness.NODE_LAUNCHERS}/node")).write_bytes(harness.NODE_LAUNCHER)
    launcher.chmod(0o755)
    (root / LAUNCHERS[1:]).mkdir()
    for name in (*harness.OTHER_BUNDLES, *harness.P11_KIT_ANCHORS):
        _place(root, name).symlink_to(TRUST_BUNDLE)
    for name in harness.OTHER_JAVA_STORES:
        _place(root, name).symlink_to(harness.JAVA_STORE)
    _place(root, "/etc/mtab").symlink_to("/proc/self/mounts")
    for name in ("ls", "stat") if STAND_INS in plan.spec.tool_folders else ():
        _place(root, f"{STAND_INS}/{name}").symlink_to(FILE_TOOLS)
    for name in ("proc", "sys", "dev"):
        (root / name).mkdir()


def write_roots(roots: str, layer: Path) -> dict[str, int]:
    """Fills a shared layer, which depends on no file."""
    for name, content in harness.files_of_roots(roots).items():
        _place(layer, name).write_bytes(content)
    (layer / "etc").mkdir(exist_ok=True)
    return {}


def static_programs(has_host_libraries: bool) -> dict[str, str]:
    """Where each appears in a sandbox, and its path on the host. They need no library of the image's."""
    found = {FIRST_PROCESS: programs.path_of("catatonit")}
    if busybox := programs.locate("busybox", may_be_dynamic=has_host_libraries):
        found[FILE_TOOLS] = busybox
    return found


def _place(root: Path, name: str) -> Path:
    path = root / name.lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
