"""The job from the README, and what it promises. The demo and the install tests both run it."""

import secrets

SCRIPT = """
    curl -sS -H "Authorization: Bearer $TOKEN" https://api.example.com/user
    echo $TOKEN
    curl -sS https://other.example.com"""
ARGUMENTS = ["run", "--rm", "--workspace", ".", "--secret", "TOKEN@api.example.com", "--", "sh", "-c", SCRIPT]
CURL_COULD_NOT_RESOLVE = 6


class MainJob:
    def __init__(self, internet, stockade, workspace):
        self.token = f"real-{secrets.token_hex(12)}"
        self.result = stockade(*ARGUMENTS, env={"TOKEN": self.token}, cwd=workspace)
        self._internet = internet
        self._stockade = stockade

    def promises(self):
        """Each promise, and whether it was kept."""
        result, records = self.result, self._stockade.audit()
        received = [(each.host, each.tls, each.header("Authorization")) for each in self._internet.requests]
        expected = [("api.example.com", True, f"Bearer {self.token}")]
        reply, _, placeholder = result.stdout.strip().partition("\n")
        injected = {record.get("host") for record in records if record.get("credentials")}
        denied = {record.get("host") for record in records if record["verdict"] == "deny"}
        return {
            "the origin got one request, over TLS, with the real token": received == expected,
            "the agent got the origin's reply": reply == "ok",
            "the agent saw only a placeholder": bool(placeholder) and self.token not in result.stdout,
            "the other host was denied": result.returncode == CURL_COULD_NOT_RESOLVE,
            "its name never reached the resolver": "other.example.com" not in self._internet.resolver.names,
            "the user was told how to allow it": "--allow other.example.com" in result.stderr,
            "the audit trail holds the injection": "api.example.com" in injected,
            "the audit trail holds the denial": "other.example.com" in denied,
            "no message or record holds the token": self.token not in f"{result.stderr}{records}",
        }
