"""Makes this version's state folder in states/, with the real product. Run it with `make state-fixture`.

Every secret in it is made up, and its key guards nothing else.
"""

import json
import shutil
import tempfile
from pathlib import Path

import lab
from stockade.model.version import version

POLICY = """\
rules:
  - deny: admin.example.com
  - allow: api.example.com
    credentials: [stored]
    http:
      - allow: GET /**
  - allow: service.tunnel.internal
"""
CALLS = """
curl -sS -H "Authorization: Bearer $STORED" https://api.example.com/stored
curl -sS -H "Authorization: Bearer $GIVEN" https://www.example.com/given
curl -sS -X POST https://api.example.com/ >/dev/null
curl -s https://admin.example.com/
echo $STORED $GIVEN
"""
SECRETS = {"/stored": "made-up-stored-secret", "/given": "made-up-given-secret"}  # By the path that gets each.


def fill(stockade, folder):
    """Returns what a later version must still say."""
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "ceiling.yaml").write_text('rules:\n  - allow: ["*.example.com", service.tunnel.internal]\n')
    stockade.ok("credential", "set", "stored", "--env", "STORED", "--host", "api.example.com", input=SECRETS["/stored"])
    stockade.ok("tunnel", "add", "service", "localhost:18080")
    stockade.ok("policy", "set", "team", "policy.yaml", cwd=folder)
    stockade.ok("policy", "ceiling", "ceiling.yaml", cwd=folder)
    token = stockade.json("token", "create", "auditor", "--role", "auditor", "--expires", "36500d")["token"]
    options = ["--name", "kept", "--policy", "team", "--secret", "GIVEN@www.example.com", "--label", "team=a"]
    stockade.ok("sandbox", "create", *options, "--memory", "256Mi", "-e", "WORD=set", env={"GIVEN": SECRETS["/given"]})
    output = stockade.ok("exec", "kept", "--", "sh", "-c", CALLS)
    stockade.ok("sandbox", "stop", "kept")
    return {
        "token": token,
        "calls": CALLS,
        "output": output,
        "secrets": SECRETS,
        "lists": {what: stockade.json(what, "list") for what in ("credential", "tunnel", "policy", "token", "sandbox")},
        "head": stockade.json("audit", "verify")["head"],
        "records": stockade.audit(),
    }


def main():
    lab.enter()
    state = Path(__file__).with_name("states") / version()
    with lab.Internet() as internet, lab.Stockade(internet.ca_file) as stockade, tempfile.TemporaryDirectory() as work:
        expected = fill(stockade, Path(work))
        stockade.ok("server", "stop")
        state.mkdir(parents=True, exist_ok=True)
        for name in ("stockade.db", "key"):  # What the manual says to back up.
            shutil.copyfile(stockade.home / name, state / name)
        (state / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    print(f"Made {state}")


if __name__ == "__main__":
    main()
