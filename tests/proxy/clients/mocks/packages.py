"""The smallest package that each installer accepts, and an index that lists it."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

JSON, BYTES = "application/json", "application/octet-stream"


def python_index(name):
    """Its command has its name, and prints `hello from NAME`."""
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": f"def main(): print('hello from {name}')",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    wheel, file = _zip(files), f"{name}-1.0-py3-none-any.whl"
    page = f'<!DOCTYPE html><a href="/files/{file}#sha256={hashlib.sha256(wheel).hexdigest()}">{file}</a>'
    return {f"/simple/{name}/": ("text/html", page.encode()), f"/files/{file}": (BYTES, wheel)}


def npm_registry(host, name):
    """Its command is the name without its scope, and prints `hello from NAME`."""
    command = name.rpartition("/")[2]
    manifest = {"name": name, "version": "1.0.0", "bin": {command: "index.js"}}
    script = f"#!/usr/bin/env node\nconsole.log('hello from {name}')"
    archive = _tar({"package/package.json": json.dumps(manifest), "package/index.js": script})
    path = f"/{name}/-/{command}-1.0.0.tgz"
    integrity = f"sha512-{base64.b64encode(hashlib.sha512(archive).digest()).decode()}"
    version = {**manifest, "dist": {"tarball": f"https://{host}{path}", "integrity": integrity}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return {f"/{name.replace('/', '%2f')}": (JSON, json.dumps(listing).encode()), path: (BYTES, archive)}


def cargo_registry(host, name):
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = _tar({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": f"// hello from {name}\n"})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    return {
        "/config.json": (JSON, json.dumps({"dl": f"https://{host}/crates", "auth-required": True}).encode()),
        f"/{name[:2]}/{name[2:4]}/{name}": (JSON, json.dumps(entry).encode()),
        f"/crates/{name}/1.0.0/download": (BYTES, crate),
    }


def go_proxy(module):
    manifest, name = f"module {module}\n", module.rpartition("/")[2]
    archive = _zip({f"{module}@v1.0.0/go.mod": manifest, f"{module}@v1.0.0/{name}.go": f"package {name}\n"})
    files = {"list": b"v1.0.0\n", "v1.0.0.info": b'{"Version": "v1.0.0"}', "v1.0.0.mod": manifest.encode()}
    return {f"/{module}/@v/{file}": (BYTES, body) for file, body in (files | {"v1.0.0.zip": archive}).items()}


def _zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return buffer.getvalue()


def _tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()
