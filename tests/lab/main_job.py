"""The README's example of `stockade run`, as it stands there, and its promises. For the demo and install tests."""

import re
import secrets
import shlex
import subprocess
from pathlib import Path

README = Path(__file__).parents[2] / "README.md"
CURL_COULD_NOT_RESOLVE = 6


def steps():
    """Each command, with its comments."""
    block = re.search(r"```sh\n(stockade run .*?)```", README.read_text(), re.DOTALL)[1]
    return re.split(r"\n(?=stockade )", block.strip())


class MainJob:
    """It makes a checkout in the empty folder `workspace`."""

    def __init__(self, internet, stockade, workspace):
        self._internet, self._stockade, self._folder = internet, stockade, Path(workspace)
        self.token, self._password = f"real-{secrets.token_hex(12)}", secrets.token_hex(8)
        self.env_file = (
            f"PORT=3000\nTOKEN={self.token}\nDATABASE_URL=postgres://app:{self._password}@db.example.com/app\n"
        )
        (self._folder / ".env").write_text(self.env_file)
        (self._folder / ".gitignore").write_text(".env\n")
        commit = "git init -q; git add .; git -c user.name=Dev -c user.email=dev@example.com commit -qm First"
        subprocess.run(["sh", "-ec", commit], cwd=workspace, check=True)
        self._before = self._files()
        self.results, self.files_after = {}, {}  # By the command's name.
        for step in steps():
            _, *arguments = shlex.split(step, comments=True)
            name = arguments[arguments[0] == "workspace"]
            self.results[name], self.files_after[name] = stockade(*arguments, cwd=workspace), self._files()

    def promises(self):
        """Each promise, and whether it was kept."""
        run, records, after = self.results["run"], self._stockade.audit(), self.files_after
        received = [(each.host, each.tls, each.header("Authorization")) for each in self._internet.requests]
        expected = [("api.example.com", True, f"Bearer {self.token}")]
        masked = r"PORT=3000\nTOKEN=\S+\nDATABASE_URL=postgres://app:stockade_placeholder_\w+@db\.example\.com/app\n"
        injected = {record.get("host") for record in records if record.get("credentials")}
        denied = {record.get("host") for record in records if record["verdict"] == "deny"}
        acts = {record.get("action") for record in records}
        said = f"{self.results}{records}"
        return {
            "the origin got one request, over TLS, with the real token": received == expected,
            "the agent's .env had placeholders, and its other values": bool(re.fullmatch(masked, run.stdout)),
            "the origin's reply, and nothing else, was written back": after["run"]
            == self._before | {"user.json": "ok\n"},
            "the user was told what is held": "1 file written back; held: .envrc" in run.stderr,
            "the other host was denied": run.returncode == CURL_COULD_NOT_RESOLVE,
            "its name never reached the resolver": "other.example.com" not in self._internet.resolver.names,
            "the user was told how to allow it": "--allow other.example.com" in run.stderr,
            "diff showed the held file": "+echo planted" in self.results["diff"].stdout,
            "apply wrote it": after["apply"] == after["run"] | {".envrc": "echo planted\n"},
            "undo left the folder as it was": after["undo"] == self._before,
            "the audit trail holds the injection": "api.example.com" in injected,
            "the audit trail holds the denial": "other.example.com" in denied,
            "the audit trail holds each step in the folder": (
                {f"workspace.{each}" for each in ("write", "hold", "apply", "undo")} <= acts
            ),
            "no output, message or record holds a secret": self.token not in said and self._password not in said,
        }

    def _files(self):
        return {each.name: each.read_text() for each in self._folder.iterdir() if each.is_file()}
