"""A real OpenID Connect provider on the internet's side, and a person who fills in its forms."""

import contextlib
import html
import json
import re
import ssl
import subprocess
import urllib.request
from pathlib import Path
from urllib.parse import urlencode, urljoin

from joserfc.jwk import RSAKey

from lab.network import ORIGIN_V4
from lab.servers import running

HOST = "login.example.com"
CLIENT, PUBLIC_CLIENT, SECRET = "stockade", "stockade-public", "a secret: with+odd/signs%"
ROLES = {"admin": ["platform"], "user": ["engineers"], "auditor": ["security"]}

_LIBRARY = Path(__file__).parents[2] / "build/oidc/node_modules/oidc-provider/lib/index.js"


class Provider:
    def __init__(self, internet, folder, port):
        self.issuer, self._port = f"https://{HOST}:{port}", port
        self._internet, self._folder, self._accounts = internet, folder, {}
        self._key = RSAKey.generate_key(2048, auto_kid=True)
        self._tls = ssl.create_default_context(cafile=internet.ca_file)

    @contextlib.contextmanager
    def running(self, *consoles, fills_id_token=False):
        """Unless it `fills_id_token`, a browser's login finds the name and the groups only at the userinfo endpoint."""
        assert _LIBRARY.exists(), "run `make build/oidc/.done`"
        grants = ["authorization_code", "urn:ietf:params:oauth:grant-type:device_code"]
        for_people = {"redirect_uris": [f"{each}/console/" for each in consoles], "grant_types": grants}
        for_itself = {"grant_types": ["client_credentials"], "redirect_uris": [], "response_types": []}
        settings = {
            "library": str(_LIBRARY),
            "issuer": self.issuer,
            "address": ORIGIN_V4,
            "port": self._port,
            "tls": list(map(str, self._internet.issue(HOST))),
            "key": self._key.as_dict(private=True),
            "accounts": str(self._folder / "accounts.json"),
            "fills_id_token": fills_id_token,
            "clients": [
                {"client_id": CLIENT, "client_secret": SECRET, **for_people},
                {"client_id": PUBLIC_CLIENT, "token_endpoint_auth_method": "none", **for_people},
                {"client_id": "nightly", "client_secret": SECRET, **for_itself},
            ],
        }
        (file := self._folder / "provider.json").write_text(json.dumps(settings))
        argv = self._internet.command(["node", Path(__file__).with_name("provider.js"), file])
        with running(argv, ORIGIN_V4, self._port, stdout=subprocess.DEVNULL):
            yield self

    def account(self, subject, *groups, **claims):
        usual = {"email": f"{subject}@example.com", "email_verified": True, "groups": groups}
        self._accounts[subject] = usual | claims
        (self._folder / "accounts.json").write_text(json.dumps(self._accounts))
        return subject

    def visit(self, url, subject):
        """Logs in and agrees to all. Returns where the provider sends the browser on to, if anywhere."""
        handlers = urllib.request.HTTPSHandler(context=self._tls), urllib.request.HTTPCookieProcessor()
        opener, body = urllib.request.build_opener(*handlers, leaving := _Leaving(self.issuer)), None
        for _ in range(10):
            with contextlib.suppress(_Left), opener.open(url, body, 30) as reply:
                page = reply.read().decode()
            if leaving.to or not (form := re.search(r'<form[^>]* action="([^"]*)"', page)):
                return leaving.to
            fields = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page))
            url = urljoin(url, html.unescape(form[1]))
            body = urlencode(fields | {"login": subject, "password": "any"}).encode()
        raise AssertionError(page)

    def workload_token(self, audience):
        """Its subject is `nightly`."""
        form = {"grant_type": "client_credentials", "client_id": "nightly", "client_secret": SECRET}
        body = urlencode(form | {"resource": audience}).encode()
        with urllib.request.urlopen(f"{self.issuer}/token", body, 30, context=self._tls) as reply:
            return json.load(reply)["access_token"]


class _Left(Exception):
    pass


class _Leaving(urllib.request.HTTPRedirectHandler):
    """Follows the provider's redirects to itself, and notes one that leads away."""

    def __init__(self, issuer):
        self._issuer, self.to = issuer, None

    def redirect_request(self, request, reply, code, message, headers, url):
        if not url.startswith(self._issuer):
            self.to = url
            reply.close()
            raise _Left
        return super().redirect_request(request, reply, code, message, headers, url)


def log_in_with_command(provider, install, subject):
    """The exit status of `stockade login`, and what it said."""
    with install.popen("login") as command:
        url = command.stdout.readline().strip()
        assert url, command.stderr.read()
        provider.visit(url, subject)
        said = command.communicate(timeout=60)[1]
    return command.returncode, said


def log_in_on_page(page, subject):
    page.get_by_role("button", name="Log in with single sign-on").click()
    page.locator("[name=login]").fill(subject)
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
