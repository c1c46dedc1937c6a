"""Gets short-lived credential values for the vault, from an OAuth 2 token endpoint or an administrator's command."""

import asyncio
import base64
import contextlib
import json
import os
import re
import secrets
import signal
from urllib.parse import quote_plus, urlencode, urlsplit

from stockade.model import limits
from stockade.model.errors import InvalidInput, Unavailable
from stockade.model.record import Subject
from stockade.model.secret import Secret
from stockade.model.text import printable
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Grant
from stockade.policy.hosts import Target, parse_authority
from stockade.policy.identity import new_identity
from stockade.policy.patterns import is_tunnel
from stockade.policy.renewal import RenewalRequest
from stockade.policy.rules import Policy
from stockade.server.credentials import values
from stockade.server.data_plane import DataPlane
from stockade.server.policies.stored import Policies
from stockade.server.policies.tunnels import Tunnels
from stockade.server.store.credentials import OAuth
from stockade.server.store.policies import CEILING
from stockade.system_calls import memfd_create

# RFC 6749 section 5.2. Nothing else of a refusal is repeated: it could quote the secret.
_OAUTH_ERRORS = (
    "invalid_request invalid_client invalid_grant unauthorized_client unsupported_grant_type invalid_scope".split()
)


def endpoint(url: str) -> RenewalRequest:
    """With nothing in it yet."""
    try:
        parts = urlsplit(url)
        host, port = parse_authority(parts.netloc)
        tls = parts.scheme == "https"
        if not re.fullmatch(r"[!-~]+", url) or not (tls or (parts.scheme == "http" and is_tunnel(host))):
            raise ValueError
    except (ValueError, InvalidInput):
        raise InvalidInput("--token-url must look like https://login.example.com/oauth/token") from None
    target = Target(host, port or (443 if tls else 80))
    return RenewalRequest(target, tls, parts.netloc, parts.path or "/", parts.query or None, Secret(b""), None)


class TokenEndpoints:
    """Calls token endpoints through the proxy, so the guard, the corporate proxy, the halt and the trail apply."""

    def __init__(self, data_plane: DataPlane, policies: Policies, tunnels: Tunnels) -> None:
        self._data_plane, self._policies, self._tunnels = data_plane, policies, tunnels

    async def ask(self, owner: str, oauth: OAuth, sealed: Secret) -> str:
        """The endpoint's JSON. Raises Unavailable."""
        form, grant_id = _form(oauth, json.loads(sealed.reveal())), secrets.token_hex(12)
        tunnel = self._tunnels.current.get(form.target.host.text)
        if not form.tls and not (tunnel and tunnel.takes_credentials):
            raise Unavailable("its token endpoint is plain HTTP, on a tunnel without --allow-credentials")
        ceiling = None if oauth.by_admin else self._policies.current.get(CEILING)
        policy = EffectivePolicy(
            Policy.EMPTY.allowing([str(form.target)], "--token-url"),
            (ceiling.policy or Policy.EMPTY) if ceiling else None,
        )
        grant = Grant(grant_id, Subject(owner=owner), new_identity(grant_id), policy, (), self._tunnels.current)
        try:
            await self._data_plane.grant(grant)
            async with asyncio.timeout(limits.RENEWAL_SECONDS):
                status, body, is_ours = await self._data_plane.post(grant_id, form)
        except TimeoutError:
            raise Unavailable(f"{form.target} did not answer in {limits.RENEWAL_SECONDS:g} seconds") from None
        finally:
            await self._data_plane.revoke(grant_id)
        fields = values.fields_of(body)
        if status == 200 and "accesstoken" in fields:
            return body
        code = f" ({fields['error']})" if fields.get("error") in _OAUTH_ERRORS else ""
        # Ours holds nothing that the origin sent, but an origin could pass its own off as ours.
        said = printable(body.partition(": ")[2].strip()[:300]) if is_ours and not _quotes(body, sealed) else ""
        raise Unavailable(said or f"{form.target} answered {status}{code}, with no access token")


def _quotes(text: str, sealed: Secret) -> bool:
    return any(each in text for each in json.loads(sealed.reveal()).values())


def _form(oauth: OAuth, held: dict[str, str]) -> RenewalRequest:
    fields, basic = {**oauth.parameters, "grant_type": oauth.grant.replace("-", "_")}, None
    if oauth.grant == "refresh-token":
        fields["refresh_token"] = held["refreshtoken"]
    if "clientsecret" in held and not oauth.secret_in_body:  # RFC 6749 section 2.3.1.
        login = f"{quote_plus(oauth.client_id)}:{quote_plus(held['clientsecret'])}"
        basic = Secret(b"Basic " + base64.b64encode(login.encode()))
    else:
        fields |= {"client_id": oauth.client_id} | (
            {"client_secret": held["clientsecret"]} if "clientsecret" in held else {}
        )
    empty = endpoint(oauth.token_url)
    return RenewalRequest(
        empty.target, empty.tls, empty.authority, empty.path, empty.query, Secret(urlencode(fields).encode()), basic
    )


async def run_command(command: Secret) -> str:
    """Its output. Raises Unavailable. What it says on standard error may be secret, and is dropped."""
    with open(memfd_create("command"), "wb", buffering=0) as script, open(memfd_create("output"), "rb") as output:
        script.write(command.reveal())  # Not on its command line, which every user can read.
        shell = await asyncio.create_subprocess_exec(
            "/bin/sh",
            f"/proc/{os.getpid()}/fd/{script.fileno()}",
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=asyncio.subprocess.DEVNULL,
            env={name: os.environ[name] for name in ("PATH", "HOME", "TZ") if name in os.environ},
            start_new_session=True,
        )
        try:
            status = await asyncio.wait_for(shell.wait(), limits.RENEWAL_SECONDS)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            raise Unavailable(f"its command took over {limits.RENEWAL_SECONDS:g} seconds") from None
        if status != 0:
            raise Unavailable(f"its command ended with status {status}; run it by hand to see why")
        return os.pread(output.fileno(), limits.RENEWAL_BYTES, 0).decode(errors="replace")
