"""`git http-backend`, behind a check of the login."""

import os
import subprocess
import tempfile

import lab
from proxy.clients.mocks.sites import chunked

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *args):
    argv = ["git", "-C", folder, "-c", "user.name=Origin", "-c", "user.email=origin@example.com", *args]
    return subprocess.check_output(argv, env=ENV, text=True).strip()


def backend(root, authorization):
    def answer(request):
        if request.header("Authorization") != authorization:
            yield lab.response(status=401, headers=[("WWW-Authenticate", 'Basic realm="git"')])
            return
        env = {
            **ENV,
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.header("Git-Protocol") or "",
            "REMOTE_USER": "x",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.header("Content-Type") or "",
            "HTTP_CONTENT_ENCODING": request.header("Content-Encoding") or "",
        }
        with tempfile.TemporaryFile() as body:
            body.write(request.body)
            body.seek(0)
            with subprocess.Popen(["git", "http-backend"], env=env, stdin=body, stdout=subprocess.PIPE) as cgi:
                headers = dict(line.decode().strip().split(": ", 1) for line in iter(cgi.stdout.readline, b"\r\n"))
                status = headers.pop("Status", "200").split()[0]
                headers.pop("Content-Length", None)
                yield from chunked(iter(cgi.stdout.read1, b""), status, headers.items())

    return answer
