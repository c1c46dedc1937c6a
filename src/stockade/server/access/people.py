"""Logs people in at an OpenID Connect provider: the console by a code with PKCE, and the command by the device flow.

Both end in an ordinary API token. Between the two steps of a login the server keeps nothing, so any replica can take
either. The provider's own tokens are used once, here, and are neither stored nor passed on.
"""

import base64
import contextlib
import hashlib
import json
import re
import secrets
from collections.abc import AsyncIterator, Mapping
from urllib.parse import quote, quote_plus, urlencode

from stockade.model import limits
from stockade.model.errors import InvalidInput, Unauthenticated, Unavailable
from stockade.model.text import is_user, printable, quoted
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.server.access.issuer import Issuer, claim
from stockade.server.access.issuer_client import Document, IssuerClient
from stockade.server.access.login_steps import DeviceLogin, LoginRefused, Waiting
from stockade.server.access.tokens import Tokens
from stockade.server.audit.trail import Trail
from stockade.server.callers import Caller, Role
from stockade.server.sign_on_settings import PEOPLE_REALM, PeopleSettings, is_https
from stockade.server.store.tokens import Token

_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_FIXES = {
    "access_denied": "log in again and agree, or ask for access to this application",
    "expired_token": "that took too long, so log in again",
    "invalid_grant": "log in again",
}


class People:
    """The two ways to log in, and the step from the provider's claims to a user and a role."""

    def __init__(
        self, settings: PeopleSettings, tokens: Tokens, trail: Trail, roots: str, proxy: CorporateProxy | None
    ) -> None:
        self._settings, self._tokens, self._trail = settings, tokens, trail
        self._client = IssuerClient(roots, proxy)
        self._issuer = Issuer(settings.issuer, IssuerClient(roots, proxy))  # So that logins cannot crowd out its keys.

    async def begin_in_browser(self, page: str) -> tuple[str, str]:
        """Where to send the browser, and the attempt: a secret that only this tab gets, and has to bring back."""
        attempt, url = secrets.token_urlsafe(32), await self._issuer.endpoint("authorization_endpoint")
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": page,
            "scope": await self._scope(),
            "state": _derived("state", attempt),
            "nonce": _derived("nonce", attempt),
            "code_challenge": _digest(_derived("verifier", attempt)),
            "code_challenge_method": "S256",
        }
        return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}", attempt

    async def finish_in_browser(self, page: str, attempt: str, returned: Mapping[str, str], peer: str) -> Token:
        """`returned` is the query with which the provider sent the browser back."""
        async with self._recording_refusals(way := f"at the console, from {peer}"):
            if returned.get("state") != _derived("state", attempt):
                raise LoginRefused("this login was not begun in this tab; log in again")
            if returned.get("iss", self._settings.issuer) != self._settings.issuer:  # RFC 9207.
                raise LoginRefused("another provider answered this login; log in again")
            _check(returned)
            form = {
                "grant_type": "authorization_code",
                "code": returned.get("code", ""),
                "redirect_uri": page,
                "code_verifier": _derived("verifier", attempt),
            }
            answer = await self._post("token_endpoint", form)
            return (await self._log_in(answer, _derived("nonce", attempt), way))[0]

    async def begin_on_device(self, peer: str) -> DeviceLogin:
        async with self._recording_refusals(f"by device code, from {peer}"):
            _check(answer := await self._post("device_authorization_endpoint", {"scope": await self._scope()}))
        try:
            url = answer.get("verification_uri_complete") or answer["verification_uri"]
            codes = str(answer["device_code"]), str(answer["user_code"])
            if is_https(str(url).partition("#")[0]):
                return DeviceLogin(*codes, str(url), int(answer.get("interval", 5)), int(answer["expires_in"]))
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        raise Unavailable("the provider's answer is not one of the device flow (RFC 8628); check its settings")

    async def finish_on_device(self, device_code: str, peer: str) -> tuple[Token, str] | Waiting:
        async with self._recording_refusals(way := f"by device code, from {peer}"):
            answer = await self._post("token_endpoint", {"grant_type": _DEVICE_GRANT, "device_code": device_code})
            if answer.get("error") in ("authorization_pending", "slow_down"):
                return Waiting(slow_down=answer["error"] == "slow_down")
            try:
                return await self._log_in(answer, None, way)
            except Unavailable as error:  # The command would ask again, and hear only that its code is spent.
                raise LoginRefused(f"{error}; then log in again") from None

    @contextlib.asynccontextmanager
    async def _recording_refusals(self, way: str) -> AsyncIterator[None]:
        try:
            yield
        except LoginRefused as refusal:
            await self._trail.refusal(refusal.user, f"{way}: {refusal}", "user.login")
            raise

    async def _scope(self) -> str:
        """Some providers name groups only when asked for `groups`, and others refuse a scope that they do not know."""
        offered = (await self._issuer.discovered()).get("scopes_supported")
        usual = ["email", "profile", *(["groups"] if isinstance(offered, list) and "groups" in offered else [])]
        return " ".join(dict.fromkeys(["openid", *(self._settings.scopes or usual)]))

    async def _post(self, endpoint: str, form: dict[str, str]) -> Document:
        url, client_id = await self._issuer.endpoint(endpoint), self._settings.client_id
        try:
            secret = self._settings.secret()
        except InvalidInput as error:
            raise Unavailable(f"the server {error}") from None
        form, headers = form | {"client_id": client_id}, {}
        methods = (await self._issuer.discovered()).get("token_endpoint_auth_methods_supported")
        if secret and isinstance(methods, list) and "client_secret_basic" not in methods:
            form["client_secret"] = secret
        elif secret:  # RFC 6749, 2.3.1.
            login = f"{quote_plus(client_id)}:{quote_plus(secret)}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        return await self._client.post(url, form, headers)

    async def _log_in(self, answer: Document, nonce: str | None, way: str) -> tuple[Token, str]:
        _check(answer)
        settings, claims = self._settings, await self._verified(answer, nonce)
        sources = [claims]
        if any(claim(claims, each) is None for each in (settings.name_claim, settings.groups_claim)):
            sources += await self._user_info(answer, claims["sub"])
        user = self._user(_having(settings.name_claim, sources))
        role = self._role(user, claim(_having(settings.groups_claim, sources), settings.groups_claim))
        person, detail = Caller(user, role), f"{way}, for the account {printable(claims['sub'])[:255]}"
        try:
            if await self._tokens.bind(user, json.dumps([settings.issuer, claims["sub"]])):
                return await self._tokens.create_for_login(person, settings.seconds, limits.LOGINS_PER_PERSON, detail)
        except Unavailable:  # Its details are not for a caller who is not logged in.
            raise Unavailable("the server cannot use its database or its audit trail; tell an admin") from None
        fix = f"if the name has passed to you, an admin can run `stockade token unbind {user}`"
        raise LoginRefused(f"the account {quoted(claims['sub'])} is not the one that logged in as {user}; {fix}")

    async def _verified(self, answer: Document, nonce: str | None) -> Document:
        """The ID token's claims, checked as in OpenID Connect Core, 3.1.3.7."""
        if not isinstance(text := answer.get("id_token"), str):
            raise LoginRefused("the provider gave no ID token; let this client have the scope `openid`")
        client_id = self._settings.client_id
        try:
            claims = await self._issuer.verify(text, client_id)
        except Unauthenticated as error:
            raise LoginRefused(f"the provider's ID token is refused: {error}") from None
        if claims.get("azp", client_id) != client_id or (nonce is not None and claims.get("nonce") != nonce):
            raise LoginRefused("the provider's ID token is for another login; log in again")
        return claims

    async def _user_info(self, answer: Document, subject: str) -> list[Document]:
        """A provider may keep all but the subject out of the ID token."""
        token = answer.get("access_token")
        is_usable = isinstance(token, str) and re.fullmatch("[!-~]+", token)
        if not is_usable or "userinfo_endpoint" not in await self._issuer.discovered():
            return []
        url = await self._issuer.endpoint("userinfo_endpoint")
        if (found := await self._client.get(url, {"Authorization": f"Bearer {token}"})).get("sub") != subject:
            raise LoginRefused("the provider described another account than the one that logged in; log in again")
        return [found]

    def _user(self, claims: Document) -> str:
        """Neither a static token's user nor an account of the machine can have a colon in its name."""
        wanted = self._settings.name_claim
        if not isinstance(name := claim(claims, wanted), str) or not name:
            raise LoginRefused(f"the provider gave no claim {quoted(wanted)}; check `name-claim` and `scopes`")
        if wanted == "email" and claims.get("email_verified") not in (True, "true"):
            fix = "verify it there, or have an admin choose another `name-claim`"
            raise LoginRefused(f"the provider has not verified the address {quoted(name)}; {fix}")
        # A user's name becomes a file's. Escaping it, and not dropping characters, keeps two names apart.
        if not is_user(user := f"{PEOPLE_REALM}:{quote(name, safe='@+', errors='surrogatepass')}"):
            raise LoginRefused(f"the name {quoted(name)} is too long; have an admin choose another `name-claim`")
        return user

    def _role(self, user: str, groups: object) -> Role:
        names = {each for each in (groups if isinstance(groups, list) else [groups]) if isinstance(each, str)}
        for role, granted in self._settings.groups.items():
            if names & granted:
                return role
        if groups is None:
            fix = "ask to join one, or have an admin check `groups-claim` and `scopes`"
            raise LoginRefused(f"the provider names no groups for {user}; {fix}", user)
        raise LoginRefused(f"{user} is in no group that has a role here; ask to join one", user)


def _check(answer: Mapping[str, object]) -> None:
    """Raises the provider's refusal, if this is one. Its free text is left out: a link can put any there."""
    if error := answer.get("error"):
        fix = _FIXES.get(str(error), "have an admin check this client's id, secret, scopes and grants there")
        raise LoginRefused(f"the provider refused the login with {quoted(str(error))}; {fix}")


def _having(name: str, sources: list[Document]) -> Document:
    return next((each for each in sources if claim(each, name) is not None), {})


def _derived(purpose: str, attempt: str) -> str:
    """Whoever sees the state and the nonce in a URL learns nothing of the attempt, or of the verifier."""
    return _digest(f"{purpose} {attempt}")


def _digest(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
