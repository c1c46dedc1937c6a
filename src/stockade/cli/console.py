"""`stockade console`: gets a login link for the web console, and opens it."""

import html
import os
import pwd
import shutil
import subprocess
import sys
from typing import Any

from stockade.cli.output import print_json, say
from stockade.cli.parsing import Arguments, Commands, command
from stockade.client.api import Api, path

# Every user can read a command line, so the browser is given a private file that leads on to the link.
_OPEN = """folder=$(mktemp -d) || exit
cat >"$folder/stockade.html"; "$1" "$folder/stockade.html" & sleep "$2"; rm -r "$folder" """


def register(parent: Commands) -> None:
    parser = command(parent, "console", console, "open the web console, with a link that logs in once", json=True)
    parser.add_argument("--no-browser", action="store_true", help="only print the link")


def console(api: Api, arguments: Arguments) -> None:
    link = api.call("POST", path("console", "links"))
    if arguments.json:
        return print_json(link)
    is_opening = not arguments.no_browser and _open(link["url"], link["seconds"])
    advice = "if no browser opens, use this link" if is_opening else "open this link"
    say(f"{advice}; it works once, within {link['seconds']:g} seconds")
    print(link["url"])


def _open(url: str, seconds: float) -> bool:
    env = {name: value for name, value in os.environ.items() if not name.startswith("STOCKADE_")}
    has_screen = "DISPLAY" in env or "WAYLAND_DISPLAY" in env
    browser = env.get("BROWSER") or ("open" if sys.platform == "darwin" else "xdg-open" if has_screen else "")
    if not shutil.which(browser):
        return False
    try:
        who = _user_behind_sudo(env)
        with subprocess.Popen(
            ["sh", "-c", f"exec 3<&0; ({_OPEN}) <&3 3<&- &", "sh", browser, f"{seconds:.0f}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=env,
            start_new_session=True,
            **who,
        ) as shell:
            shell.communicate(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(url)}">'.encode())
    except (OSError, KeyError, ValueError):
        return False
    return True


def _user_behind_sudo(env: dict[str, str]) -> dict[str, Any]:
    """The browser is theirs, and must not run as root. `env` becomes theirs too."""
    if os.geteuid() != 0 or "SUDO_UID" not in env:
        return {}
    user = pwd.getpwuid(int(env["SUDO_UID"]))
    env.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name, XDG_RUNTIME_DIR=f"/run/user/{user.pw_uid}")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": os.getgrouplist(user.pw_name, user.pw_gid)}
