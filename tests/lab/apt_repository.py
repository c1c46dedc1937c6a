"""A Debian repository on the lab's internet, with one package that is built here, and an image that has apt."""

import hashlib
import os
import re
import shutil
import subprocess

from lab import images, routes

HOST = "packages.example.com"
_SOURCE = f"deb [trusted=yes] https://{HOST}/debian ./"
# Only this source, whatever the machine has.
INSTALL = (
    f"echo '{_SOURCE}' > /tmp/lab.list && only='-o Dir::Etc::SourceList=/tmp/lab.list -o Dir::Etc::SourceParts=-' && "
    "apt-get $only update && apt-get $only install -y lab-greeter"
)
_CONTROL = (
    "Package: lab-greeter\nVersion: 1\nArchitecture: all\nMaintainer: Lab <lab@example.com>\nDescription: Greets\n"
)
_FILES = {
    "DEBIAN/control": (_CONTROL, 0o644),
    "DEBIAN/postinst": ("#!/bin/sh -e\nuseradd -r -u 777 greeter\nchown greeter /var/lib/greeter/state\n", 0o755),
    "usr/bin/lab-greeter": ("#!/bin/sh\ncat /etc/greeter.conf /var/lib/greeter/state\n", 0o4755),
    "etc/greeter.conf": ("hello\n", 0o644),
    "var/lib/greeter/state": ("world\n", 0o644),
}
_PROGRAMS = "apt-get apt-config dpkg dpkg-deb dpkg-split dpkg-query useradd tar diff rm ldconfig start-stop-daemon"
_OF_APT = ("/usr/lib/apt/methods/https", "/usr/lib/apt/methods/store", "/usr/lib/apt/methods/gpgv")
_FOLDERS = """
    etc/apt/apt.conf.d etc/apt/preferences.d var/cache/apt/archives/partial var/lib/apt/lists/partial var/log/apt
    var/lib/dpkg/info
"""


def serve(internet, folder):
    for name, (text, mode) in _FILES.items():
        (file := folder / "package" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zgzip", "-b", folder / "package", folder / "a.deb"], check=True)
    package = (folder / "a.deb").read_bytes()
    index = f"{_CONTROL}Filename: a.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n".encode()
    release = (
        f"Date: Sat, 01 Jan 2000 00:00:00 UTC\nSHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
    )
    replies = dict.fromkeys(("./InRelease", "./Release.gpg"), routes.response(status=404))
    for name, body in {"./Release": release.encode(), "./Packages": index, "a.deb": package}.items():
        replies[name] = routes.response(body)
    for name, reply in replies.items():
        for path in {f"/debian/{name}", f"/debian/{name.removeprefix('./')}"}:
            internet.route(path, lambda _, sock, reply=reply: sock.sendall(reply) or True)


def image_with_apt(folder):
    """This machine's apt, dpkg and useradd, with their libraries. It takes a fraction of a whole Debian's time."""
    programs = [*(shutil.which(each, path="/usr/bin:/usr/sbin") for each in _PROGRAMS.split()), *_OF_APT]
    needed = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    tables = [entry.path for entry in os.scandir("/usr/share/dpkg") if entry.name.endswith("table")]
    copied = {path[1:]: path for path in (*programs, *tables, *re.findall(r"(/\S+) \(0x", needed))}
    files = {f"{name}/.keep": "" for name in _FOLDERS.split()} | {"var/lib/dpkg/status": ""}
    files["etc/passwd"] = "root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/nonexistent:/bin/false\n"
    return images.write_layout(folder, images.busybox_layer(), images.layer(files, programs=copied))
