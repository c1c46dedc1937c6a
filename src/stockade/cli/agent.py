"""`stockade agent`: runs a coding agent on this folder, lists and shows presets, and confirms a project's file."""

import getpass
import os
import sys
import termios

from stockade.agents import preset, project_file
from stockade.agents.project_file import ProjectFile
from stockade.agents.request import request_for
from stockade.cli import running
from stockade.cli.output import OWN_FAILURE, Progress, print_rows, say
from stockade.cli.parsing import Arguments, Commands, command
from stockade.client import creation, options
from stockade.client.api import Api
from stockade.client.waiting import finish
from stockade.model.errors import Forbidden, InvalidInput, NotFound, StockadeError
from stockade.model.options import AGENT_OPTIONS, OPTIONS, RUN_OPTIONS
from stockade.model.text import printable

_FOR_THE_AGENT = "words for the agent go after --"
# The options that give an agent more of the host, or a way out through its model.
_REACHING = """
    --secret --mount --host-port --git-push --reveal --write-back --writable-git --volume --policy --setup --from
    --web-search --model-tool
""".split()


def register(commands: Commands) -> None:
    parser = command(commands, "agent", agent, "run a coding agent on this folder; words after -- go to it")
    parser.set_defaults(failure=OWN_FAILURE, command=[], about_unknown_words=_FOR_THE_AGENT)
    about = "a preset's name or file; or `list`, `show NAME`, or `trust` to confirm this folder's stockade.yaml"
    parser.add_argument("agent", metavar="AGENT", help=about).completer = lambda **_: list(preset.known())  # type: ignore[attr-defined]
    parser.add_argument("shown", metavar="NAME", nargs="?", help="the preset to show")
    running.add_options(parser, *AGENT_OPTIONS.values())
    running.add_options(parser, RUN_OPTIONS["timeout"], *(each for each in OPTIONS.values() if each.name != "command"))


def agent(api: Api, arguments: Arguments) -> int:
    if (arguments.agent == "show") != (arguments.shown is not None):
        arguments.parser.error("name the preset to show" if arguments.shown is None else _FOR_THE_AGENT)
    if arguments.workspace is None:
        arguments.workspace = os.getcwd()
    match arguments.agent:
        case "list":
            print_rows([("NAME", "AGENT", "PROGRAM"), *map(_row, preset.known())])
        case "show":
            print(preset.find(arguments.shown).text, end="")
        case "trust":
            _trust(arguments.workspace)
        case _:
            return _run(api, arguments)
    return 0


def _row(name: str) -> tuple[str, str, str | None]:
    try:
        found = preset.find(name)
    except StockadeError as error:
        return name, str(error), None
    return name, found.about, found.program


def _run(api: Api, arguments: Arguments) -> int:
    chosen, timeout = preset.find(arguments.agent), running.seconds(arguments.timeout)
    arguments.workspace = os.path.expanduser(arguments.workspace)
    if os.path.realpath(arguments.workspace) == os.path.realpath(os.path.expanduser("~")):
        raise InvalidInput("this folder is your whole home, with its keys and logins; go to a project's folder first")
    project = project_file.in_folder(arguments.workspace)
    if project is not None and not project.is_confirmed:
        _confirm(project)
    given = running.given_options(arguments) | {name: getattr(arguments, name) for name in AGENT_OPTIONS}
    request = request_for(api, chosen, project, given, _ask_for_key)
    entering = {name: value for name, value in given["env"].items() if name in request["env"]}
    for warning in options.warnings_about_env(entering):
        api.warn(warning)
    with Progress() as progress:
        finish(creation.fetch_image(api, request, progress))
    return running.launch(api, request, timeout, remove=True, lasting=True)


def _trust(folder: str) -> None:
    if (project := project_file.in_folder(folder)) is None:
        raise NotFound(f"{folder} has no stockade.yaml; run this in the project's folder")
    _show(project)
    project.confirm()
    say("confirmed, until it changes")


def _confirm(project: ProjectFile) -> None:
    state = "has changed" if project.was_confirmed_before else "is new here"
    if not _has_terminal():
        raise Forbidden(f"{project.path} {state}; read it, and confirm it with `stockade agent trust`")
    _show(project)
    print(
        printable(f"{os.path.basename(project.path)} {state}. Use these options? [y/N] "),
        end="",
        file=sys.stderr,
        flush=True,
    )
    termios.tcflush(0, termios.TCIFLUSH)  # What was typed ahead is no answer.
    if os.read(0, 1024).strip().lower() not in (b"y", b"yes"):
        raise InvalidInput(f"{project.path} was not confirmed; change or remove it, and try again")
    project.confirm()


def _show(project: ProjectFile) -> None:
    """What matters most comes last, so that no length of comments or other options can push it off the screen."""
    lines = []
    for path, text in ((project.path, project.text), (project.options.get("policy"), project.policy_text)):
        lines += [] if text is None else [f"{path}:", *(f"  | {each}" for each in text.splitlines())]
    flags = sorted(project.as_flags, key=lambda each: (each.partition(" ")[0] in _REACHING, -len(each)))
    print(*map(printable, [*lines, "It comes to:", *(f"  {each}" for each in flags)]), sep="\n", file=sys.stderr)


def _ask_for_key(question: str) -> str | None:
    try:
        return getpass.getpass(question) if _has_terminal() else None
    except EOFError:
        return None


def _has_terminal() -> bool:
    return os.isatty(0) and os.isatty(2)
