"""`stockade login` and `logout`: get a token from a remote server through its single sign-on, and give it back."""

import os
import time
from typing import Any

from stockade.cli.output import say
from stockade.cli.parsing import Arguments, Commands, command
from stockade.client.api import Api, path
from stockade.client.saved_login import Login
from stockade.model.errors import InvalidInput, Unauthenticated, Unavailable
from stockade.model.text import printable

_SLOWER_SECONDS = 5  # RFC 8628, 3.5.
_FAILURES = 6  # In a row, of the server or the provider, before the wait is given up.


def register(parent: Commands) -> None:
    parser = command(parent, "login", login, "log in to STOCKADE_SERVER with its single sign-on")
    parser.add_argument("--workload", action="store_true", help="with a workload's own token, in place of a browser")
    command(parent, "logout", logout, "end the saved login to STOCKADE_SERVER")


def login(api: Api, arguments: Arguments) -> None:
    _check_remote(api)
    (saved := api.remote.saved_login()).prepare()
    variable = next(filter(os.environ.get, ("STOCKADE_TOKEN", "STOCKADE_TOKEN_FILE")), None)
    if arguments.workload and variable is None:
        raise InvalidInput("--workload needs the workload's own token; set STOCKADE_TOKEN or STOCKADE_TOKEN_FILE")
    given = api.call("POST", path("login", "workload")) if arguments.workload else _by_device(api.with_token(""))
    saved.write(Login(given["user"], given["token"], expires := time.time() + given["seconds"]))
    until = time.strftime("%Y-%m-%d %H:%M", time.localtime(expires))
    say(f"logged in to {api.remote.address} as {given['user']}, with the role {given['role']}, until {until}")
    if variable:
        say(f"commands use this login only where {variable} is not set")


def _by_device(api: Api) -> dict[str, Any]:
    begun = api.call("POST", path("login"))
    say(f"open this link on any device, and confirm the code {printable(begun['user_code'])}")
    print(printable(begun["url"]), flush=True)
    interval, deadline, failures = max(begun["interval"], 1), time.monotonic() + begun["seconds"], 0
    while time.monotonic() < deadline:
        time.sleep(interval)
        try:
            answer: dict[str, Any] = api.call("POST", path("login", "token"), {"device_code": begun["device_code"]})
        except Unavailable:
            if (failures := failures + 1) == _FAILURES:
                raise
            continue
        if "token" in answer:
            return answer
        interval, failures = interval + _SLOWER_SECONDS * answer["slow_down"], 0
    raise Unauthenticated("the code has expired; run `stockade login` again")


def logout(api: Api, _: Arguments) -> None:
    _check_remote(api)
    if (found := (saved := api.remote.saved_login()).read()) is None:
        return say(f"you are not logged in to {api.remote.address}")
    saved.remove()
    try:
        api.with_token(found.token).call("POST", path("logout"))
    except Unauthenticated:
        pass  # It has ended already.
    except Unavailable as error:
        raise Unavailable(f"the login is gone from this machine, but its token is not revoked: {error}") from None
    say(f"logged out of {api.remote.address}")


def _check_remote(api: Api) -> None:
    if not api.is_remote:
        raise InvalidInput("the local server needs no login; set STOCKADE_SERVER to the URL of a remote one")
