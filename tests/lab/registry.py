"""Debian's docker-registry on the internet's side, with TLS from the lab's CA and a login."""

import base64
import contextlib
import json
import socket
import subprocess

from lab.network import ORIGIN_V4
from lab.waiting import eventually

HOST, PORT = "registry.example.com", 5443
USER, PASSWORD = "builder", "lab-registry-password"
BCRYPT_OF_PASSWORD = "$2b$04$2Op2fY92aOEhKO/JMdA.YuHiFmwSSC1C2G5kXRIPLfMksomqKoSqG"


class Registry:
    def __init__(self, internet, folder):
        self._folder, self.log_file = folder, folder / "log"
        certificate, key = map(str, internet.issue(HOST))
        (folder / "htpasswd").write_text(f"{USER}:{BCRYPT_OF_PASSWORD}\n")
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "http": {"addr": f"0.0.0.0:{PORT}", "tls": {"certificate": certificate, "key": key}},
            "auth": {"htpasswd": {"realm": "lab", "path": str(folder / "htpasswd")}},
        }
        (folder / "config.yml").write_text(json.dumps(config))
        self._env = {"PATH": "/usr/bin:/bin", "SSL_CERT_FILE": str(internet.ca_file)}
        with self.log_file.open("w") as log:
            argv = internet.command(["docker-registry", "serve", folder / "config.yml"])
            self._process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, user=0)
        eventually(_answers)

    def login(self, port=PORT, password=PASSWORD):
        """The variables of a caller who has run `docker login`."""
        entry = {"auth": base64.b64encode(f"{USER}:{password}".encode()).decode()}
        file = self._folder / f"login-{port}-{password}.json"
        file.write_text(json.dumps({"auths": {f"{HOST}:{port}": entry}}))
        return {"REGISTRY_AUTH_FILE": str(file)}

    def push(self, layout, name, *options):
        """Returns the image's reference in the registry."""
        reference = f"{HOST}:{PORT}/{name}"
        argv = ["skopeo", "copy", "--quiet", "--dest-compress-level=1", *options, layout, f"docker://{reference}"]
        subprocess.run(argv, env=self._env | self.login(), check=True)
        return reference

    def close(self):
        self._process.kill()
        self._process.wait()


def _answers():
    with contextlib.suppress(OSError), socket.create_connection((ORIGIN_V4, PORT)):
        return True
