"""OCI layouts, made from the programs that this machine has installed."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile

BUSYBOX = shutil.which("busybox")
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
DEBIAN_PACKAGES = "base-files bash coreutils dash git python3-pip python3-pytest python3-setuptools python3-wheel"
UNNEEDED = re.compile(r"/usr/share/(doc|man|locale|info|perl)/|/usr/lib/[^/]+/(perl|gconv)/")


def write_layout(folder, *layers, architecture=ARCHITECTURE, **settings):
    """An image tagged `v1`. `settings` are those of an OCI configuration, such as Env. Returns its reference."""
    stored = [blob(folder, "layer.v1.tar", each) for each in layers]
    rootfs = {"type": "layers", "diff_ids": [each["digest"] for each in stored]}
    config = {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs}
    manifest = {"schemaVersion": 2, "config": blob(folder, "config.v1+json", config), "layers": stored}
    tag(folder, blob(folder, "manifest.v1+json", manifest))
    return f"oci:{folder}:v1"


def blob(folder, kind, content):
    """Stores bytes or a JSON document, and returns its descriptor."""
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    digest = hashlib.sha256(data).hexdigest()
    (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    (folder / "blobs/sha256" / digest).write_bytes(data)
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}


def tag(folder, descriptor):
    entry = descriptor | {"annotations": {"org.opencontainers.image.ref.name": "v1"}}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def layer(files=None, links=None, programs=None):
    """Root's files by their content, links by their target, and programs by their path on this machine."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in (files or {}).items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
        for name, path in (programs or {}).items():
            archive.add(os.path.realpath(path), name)
    return buffer.getvalue()


def tree_layer(folder, name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.add(folder, name, filter=lambda member: member.replace(uid=0, gid=0, deep=False))
    return buffer.getvalue()


def busybox_layer():
    applets = set(subprocess.check_output([BUSYBOX, "--list"], text=True).split()) - {"busybox"}
    return layer(links={f"bin/{name}": "busybox" for name in sorted(applets)}, programs={"bin/busybox": BUSYBOX})


def debian_layer(packages=DEBIAN_PACKAGES):
    """The files of these packages and of all that they depend on."""
    listed = subprocess.check_output(["dpkg-query", "-L", *_with_dependencies(packages.split())], text=True)
    paths = {each for each in listed.splitlines() if each.startswith("/") and not UNNEEDED.match(each)} - {"/."}
    # Packages name /bin/sh, which lies in /usr/bin.
    real = {os.path.join(os.path.realpath(os.path.dirname(each)), os.path.basename(each)) for each in paths}
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for path in filter(os.path.lexists, sorted(real)):
            archive.add(path, recursive=False)
    return buffer.getvalue()


def _with_dependencies(wanted):
    shown = "${db:Status-Status}\t${Package}\t${binary:Package}\t${Depends},${Pre-Depends}\n"
    rows = [line.split("\t") for line in subprocess.check_output(["dpkg-query", "-Wf", shown], text=True).splitlines()]
    installed = {name: (full_name, needs) for status, name, full_name, needs in rows if status == "installed"}
    assert not (missing := set(wanted) - set(installed)), f"install {missing}: run `make programs`"
    found = {}
    while wanted:
        if (name := wanted.pop()) in installed and name not in found:
            found[name], needs = installed[name]
            wanted += re.findall(r"(?:^|[,|] ?)([a-z0-9][a-z0-9.+-]*)", needs)
    return found.values()
