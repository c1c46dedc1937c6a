"""One issuer of signed tokens: its discovery document, its keys, and the check of a token against them."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from joserfc import jwk, jws, jwt
from joserfc.errors import ClaimError, ExpiredTokenError, InvalidKeyIdError, JoseError, UnsupportedAlgorithmError

from stockade.model import limits
from stockade.model.errors import Unauthenticated, Unavailable
from stockade.model.text import quoted
from stockade.server.access.issuer_client import Document, IssuerClient, as_document
from stockade.server.sign_on_settings import is_https

T = TypeVar("T")

# Signatures by a private key alone: with HMAC, whoever can check a token can make one.
ALGORITHMS = "RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 Ed25519".split()
_SIGNATURES = jws.JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)  # Issuers add fields of their own.
# What joserfc raises for JSON of an unexpected shape, beside its own errors.
_MALFORMED = (JoseError, ValueError, TypeError, LookupError, AttributeError, RecursionError)


class Issuer:
    """Fetches nothing until it is first needed, so the server starts while the issuer is down."""

    def __init__(
        self, name: str, client: IssuerClient, fetch_keys: Callable[[], Awaitable[Document]] | None = None
    ) -> None:
        """`fetch_keys` takes the place of discovery."""
        self._name, self._client, self._fetch_keys = name, client, fetch_keys
        self._discovered, self._keys = _Cached(self._discover), _Cached(self._load_keys)

    async def discovered(self) -> Document:
        return await self._discovered.get()

    async def endpoint(self, name: str) -> str:
        url = (await self.discovered()).get(name)
        if not isinstance(url, str) or not is_https(url):
            raise Unavailable(f"{self._name} has no {name} with TLS; turn it on at the provider")
        return url

    async def verify(self, text: str, audience: str) -> Document:
        """The token's claims. Raises Unauthenticated, or Unavailable if the keys cannot be had."""
        try:
            try:
                claims = jwt.decode(text, await self._keys.get(), registry=_SIGNATURES).claims
            except InvalidKeyIdError:  # The issuer may have a new key.
                claims = jwt.decode(text, await self._keys.refreshed(), registry=_SIGNATURES).claims
            jwt.JWTClaimsRegistry(
                leeway=limits.ISSUER_CLOCK_SECONDS,
                iss={"essential": True, "value": self._name},
                aud={"essential": True, "value": audience},
                sub={"essential": True},
                exp={"essential": True},
            ).validate(claims)
            if claims["exp"] <= time.time():  # The leeway is for a token that seems to come from the future.
                raise ExpiredTokenError("exp")
        except ExpiredTokenError:
            raise Unauthenticated("the token has expired; get a new one from its issuer") from None
        except ClaimError as error:
            fixes = {"aud": f"ask for the audience {quoted(audience)}", "iat": "check the clocks"}
            fix = fixes.get("iat" if error.claim == "nbf" else error.claim, "check its issuer")
            raise Unauthenticated(f"the token's claim {quoted(error.claim)} is missing or wrong; {fix}") from None
        except UnsupportedAlgorithmError:
            raise Unauthenticated(f"the token's algorithm is not taken; use one of {', '.join(ALGORITHMS)}") from None
        except _MALFORMED:
            raise Unauthenticated(f"the token is not signed with a key of {self._name}; get one from there") from None
        return claims

    async def _discover(self) -> Document:
        document = await self._client.get(f"{self._name.rstrip('/')}/.well-known/openid-configuration")
        if (own := document.get("issuer")) != self._name:  # OpenID Connect Discovery, 4.3.
            raise Unavailable(f"the issuer {self._name} calls itself {quoted(str(own))}; write `issuer` exactly so")
        return document

    async def _load_keys(self) -> jwk.KeySet:
        document = await (self._fetch_keys() if self._fetch_keys else self._client.get(await self.endpoint("jwks_uri")))
        listed, keys = document.get("keys"), []
        for each in listed if isinstance(listed, list) else ():
            with contextlib.suppress(*_MALFORMED):  # RFC 7517, 5: a key that is not understood spoils no other.
                keys.append(jwk.import_key(dict(each)))
        if not keys:
            raise Unavailable(f"the issuer {self._name} lists no usable key; check the sign-on settings")
        return jwk.KeySet(keys)


def stated_issuer(text: str) -> object:
    """Unchecked: it only chooses whose keys check the token."""
    try:
        return (as_document(jws.extract_compact(text.encode(), registry=_SIGNATURES).payload) or {}).get("iss")
    except _MALFORMED:
        return None


def claim(claims: Document, name: str) -> Any:
    """Dots lead into nested objects, as in `realm_access.roles`. A claim's own name may have dots too."""
    if name in claims:
        return claims[name]
    for outer, inner in claims.items():
        if isinstance(inner, dict) and name.startswith(f"{outer}."):
            return claim(inner, name.removeprefix(f"{outer}."))
    return None


class _Cached(Generic[T]):
    """A document of the issuer's. However many ask, it is fetched once at a time, with a pause in between."""

    def __init__(self, fetch: Callable[[], Awaitable[T]]) -> None:
        self._fetch = fetch
        self._value: T | None = None
        self._failure: str | None = None
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def get(self) -> T:
        age = time.monotonic() - self._fetched_at
        if self._value is None or age > limits.ISSUER_STALE_SECONDS:
            return await self.refreshed()
        if age > limits.ISSUER_FRESH_SECONDS:
            self._start()  # Nobody waits for an issuer that may be down.
        return self._value

    async def refreshed(self) -> T:
        await asyncio.shield(self._start())
        if self._value is None or self._failure is not None:
            raise Unavailable(self._failure)
        return self._value

    def _start(self) -> asyncio.Task[None]:
        is_due = time.monotonic() - self._tried_at >= limits.ISSUER_REFETCH_SECONDS
        if self._fetching is None or (is_due and self._fetching.done()):
            self._fetching = asyncio.create_task(self._refresh())
        return self._fetching

    async def _refresh(self) -> None:
        try:
            self._value = await self._fetch()
            self._fetched_at, self._failure = time.monotonic(), None
        except Unavailable as error:
            self._failure = str(error)
        finally:
            self._tried_at = time.monotonic()
