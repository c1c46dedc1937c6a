"""Protects the web console: checks Host and Origin, serves the static pages, and handles the login."""

import functools
import ipaddress
import re
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

from starlette.datastructures import Headers, QueryParams
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stockade.model import limits
from stockade.model.errors import Forbidden, InvalidInput, NotFound, StockadeError, Unauthenticated, Unavailable
from stockade.server.access.login_steps import LoginRefused
from stockade.server.access.sign_on import SignOn
from stockade.server.api import errors
from stockade.server.api.context import bearer_of, peer_of
from stockade.server.audit.trail import Trail
from stockade.server.console.logins import SESSION, Logins

PAGE = "/console/"

# All that a session may ask. It runs no command, and gets no token or URL that leads into a sandbox. Of files, it sees
# only the patches of held changes.
_ROUTES = re.compile(
    r"GET /v1/console/(overview|records|hosts|workspaces|credentials|credential-uses|sandboxes/[^/]+)"
    r"|GET /v1/(approvals|digests/[^/]+|sandboxes/[^/]+/usage|workspaces/(held|log))"
    r"|POST /v1/(halt|resume|approvals/[^/]+|sandboxes/[^/]+/(allow|stop)|workspaces/(apply|discard|undo))"
    r"|DELETE /v1/sandboxes/[^/]+/exceptions/[^/]+"
)
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    b"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class ConsoleGuard:
    """The ASGI middleware that a browser's request passes before it reaches the API."""

    def __init__(
        self,
        api: ASGIApp,
        logins: Logins,
        trail: Trail,
        names: Collection[str] | None,
        origin: Callable[[], Awaitable[str]] | None = None,
        sign_on: SignOn | None = None,
    ) -> None:
        """`api` checks the session. `names` are the certificate's; None on loopback, which serves the console alone,
        and has `origin`: where new links lead.
        """
        self._api, self._logins, self._trail, self._names, self._origin = api, logins, trail, names, origin
        self._sign_on = sign_on

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_page = scope["path"] in ("/", "/console") or scope["path"].startswith(PAGE)
        if self._names is not None and not is_page and not bearer_of(scope).startswith(SESSION):
            return await self._api(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *_HEADERS]}
            await send(message)

        try:
            answer = await self._answer(scope, is_page)
        except Unavailable:  # Its details are not for a caller whom we cannot identify.
            answer = errors.reply(Unavailable("the server cannot use its database; see `stockade server status`"))
        except StockadeError as error:
            if isinstance(error, Forbidden | Unauthenticated):
                await self._trail.refusal(None, f"at the console, from {scope['client'][0]}: {error}")
            answer = errors.reply(error)
        await answer(scope, receive, send_with_headers)

    async def _answer(self, scope: Scope, is_page: bool) -> ASGIApp:
        headers, method, path = Headers(scope=scope), scope.get("method"), scope["path"]
        if not self._is_own_host(",".join(headers.getlist("host")).lower()):
            fix = "use localhost" if self._names is None else "use one that its certificate lists"
            raise Forbidden(f"the console is not served under this host name; {fix}")
        if is_page and method in ("GET", "HEAD"):  # The same for everyone, so a link from anywhere may lead here.
            return _page(path)
        own = f"{scope['scheme']}://{headers['host']}"
        if headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            raise Forbidden("only the console's own page may ask this")
        if method == "POST" and path.startswith(f"{PAGE}sign-on/"):
            return await self._sign_on_step(scope, own + PAGE)
        if (method, path) == ("POST", f"{PAGE}session"):
            return JSONResponse({"session": await self._logins.exchange(bearer_of(scope), scope["server"][1])})
        if (method, path) == ("POST", f"{PAGE}session/key"):
            key = await self._logins.key_of(bearer_of(scope))
            return JSONResponse({"key": key and list(key)})
        if (method, path) == ("POST", f"{PAGE}session/next") and (origin := self._origin) is not None:

            async def page() -> str:
                return await origin() + PAGE

            sealed = await self._logins.continue_at(bearer_of(scope), page, scope["query_string"])
            return JSONResponse({"sealed": list(sealed)})
        if (method, path) == ("DELETE", f"{PAGE}session"):
            await self._logins.end(bearer_of(scope))
            return Response(status_code=204)
        if not _ROUTES.fullmatch(f"{method} {path}"):
            raise Forbidden("the console cannot ask this; use the command, or the API with a token")
        return self._api

    async def _sign_on_step(self, scope: Scope, page: str) -> Response:
        step, sign_on = scope["path"].removeprefix(f"{PAGE}sign-on/"), self._sign_on
        if step == "offer":
            return JSONResponse({"is_offered": sign_on is not None and sign_on.is_for_people})
        if sign_on is None or step not in ("begin", "finish"):
            raise NotFound(f"the console has no such page; it is at {PAGE}")
        if len(scope["query_string"]) > limits.LOGIN_REQUEST_BYTES:
            raise InvalidInput(f"a step of a login has at most {limits.LOGIN_REQUEST_BYTES} bytes")
        try:
            sign_on.count_step()
            if step == "begin":
                url, attempt = await sign_on.people.begin_in_browser(page)
                return JSONResponse({"url": url, "attempt": attempt})
            returned = QueryParams(scope["query_string"])
            token = await sign_on.people.finish_in_browser(page, bearer_of(scope), returned, peer_of(scope))
        except (LoginRefused, Unavailable) as error:  # The first is recorded already, and the second is for strangers.
            return errors.reply(error)
        return JSONResponse({"session": await self._logins.session_for(token)})

    def _is_own_host(self, authority: str) -> bool:
        """DNS rebinding needs a name that somebody else controls. An address is none, nor is localhost."""
        if (found := _HOST.fullmatch(authority)) is None:
            return False
        host = found[1] or found[2]
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return host == "localhost" or not {host, f"*.{host.partition('.')[2]}"}.isdisjoint(self._names or ())
        return True


def _page(path: str) -> Response:
    if not path.startswith(PAGE):
        return RedirectResponse(PAGE)
    name = path.removeprefix(PAGE) or "index.html"
    if name not in _files():
        raise NotFound(f"the console has no such page; it is at {PAGE}")
    return Response(_files()[name], media_type=_TYPES[Path(name).suffix])


@functools.cache
def _files() -> dict[str, bytes]:
    folder = Path(__file__).with_name("static")
    return {each.name: each.read_bytes() for each in folder.iterdir() if each.suffix in _TYPES}
