"""Validates a `credential set` request into what the vault stores. Each error names its option and its fix."""

import json
import posixpath
import re
from collections.abc import Iterable

from stockade.model import clock, limits
from stockade.model.errors import InvalidInput
from stockade.model.quantities import parse_duration
from stockade.model.secret import Secret
from stockade.model.spec import HOME
from stockade.model.text import check_name, check_user, is_variable, quoted
from stockade.policy.patterns import HostPattern
from stockade.server.callers import Caller
from stockade.server.credentials import sources, values
from stockade.server.requests import CredentialRequest
from stockade.server.store.credentials import LoginFile, OAuth, StoredCredential

PLACEHOLDER_MARK, KEY_ID_MARK = "{{placeholder}}", "{{key_id}}"

_FIELD_NAME = re.compile(r"[A-Za-z0-9_.~\[\]-]{1,128}")
_FRAMING = "host content-length transfer-encoding connection upgrade te proxy-authorization".split()
_DEFAULT_LIFE = "5m"


def checked(caller: Caller, name: str, request: CredentialRequest) -> tuple[StoredCredential, Secret]:
    """The settings, and what is to be sealed."""
    if request.share:
        caller.require_admin("share a credential")
    if request.command is not None:
        caller.require_admin("have the server run a command")
    if not (hosts := parse_hosts(request.hosts, "--host")):
        raise InvalidInput("a credential needs the hosts that it may go to; add --host PATTERN")
    _check_places(request)
    stored = StoredCredential(
        caller.acting_for(request.owner),
        check_name(name, "credential"),
        None if request.env is None else check_variable(request.env, "--env"),
        tuple(map(str, hosts)),
        clock.now(),
        tuple(request.headers),
        tuple(request.query),
        tuple(each if each == "*" else check_user(each) for each in request.share),
        request.aws,
        _oauth(caller, request),
        request.command is not None,
        parse_duration(request.ttl or _DEFAULT_LIFE, "--ttl"),
        _login_file(request),
    )
    return stored, _to_seal(request)


def parse_hosts(texts: Iterable[str], option: str) -> tuple[HostPattern, ...]:
    try:
        patterns = tuple(map(HostPattern.parse, texts))
    except InvalidInput as error:
        raise InvalidInput(f"{option}: {error}") from None
    if any(each.matches_every_name for each in patterns):
        raise InvalidInput(f"{option}: with *, the agent could send the secret to any host; name its own hosts")
    return patterns


def check_variable(name: str, option: str) -> str:
    if not is_variable(name):  # Not shown: what stands here by mistake may be the secret.
        raise InvalidInput(f"{option} takes the name of a variable, in letters, digits and _, not its value")
    return name


def _check_places(request: CredentialRequest) -> None:
    if request.aws and (request.env or request.headers or request.query or request.oauth):
        raise InvalidInput("--aws sets AWS's own variables and signs; drop --env, --header, --query and --oauth")
    if not request.aws and request.env is None and request.file is None:
        raise InvalidInput("the agent needs somewhere to find the placeholder; add --env VAR, or --file and --template")
    if not all(_FIELD_NAME.fullmatch(each) for each in (*request.headers, *request.query)):
        raise InvalidInput("--header and --query take a name alone, such as X-Service-Key")
    if framing := [each for each in request.headers if each.lower() in _FRAMING]:
        raise InvalidInput(f"--header {framing[0]} belongs to the connection, and cannot carry a credential")
    if request.ttl is not None and request.command is None and request.oauth is None:
        raise InvalidInput("--ttl is for a value that is renewed; add --command or --oauth, or drop it")


def _oauth(caller: Caller, request: CredentialRequest) -> OAuth | None:
    if (given := request.oauth) is None:
        return None
    if request.command is not None:
        raise InvalidInput("--oauth and --command are two sources for one value; keep one")
    sources.endpoint(given.token_url)
    return OAuth(given.grant, given.token_url, given.client_id, given.parameters, given.secret_in_body, caller.is_admin)


def in_home(given: str, what: str) -> str:
    path = posixpath.normpath(posixpath.join(HOME, given.removeprefix("~/")))
    if not path.startswith(f"{HOME}/") or not path.isprintable() or len(path) > 1024:
        raise InvalidInput(f"{what} {quoted(given)} is not in the sandbox's home; write a path such as .netrc")
    return path


def _login_file(request: CredentialRequest) -> LoginFile | None:
    if request.file is None and request.template is None:
        return None
    if request.file is None or request.template is None:
        raise InvalidInput("--file PATH and --template FILE go together; give both")
    path = in_home(request.file, "--file")
    template = re.sub(
        r"\{\{ *(placeholder|key_id) *\}\}",
        lambda mark: f"{{{{{mark[1].lower()}}}}}",
        request.template,
        flags=re.IGNORECASE,
    )
    if PLACEHOLDER_MARK not in template or len(template) > limits.TEMPLATE_BYTES:
        raise InvalidInput(f"the template needs {PLACEHOLDER_MARK} where the secret would stand, and at most 64 KiB")
    text = request.value.get_secret_value().strip() if request.value else ""
    if len(text) >= limits.SCRUBBED_LENGTH and text in template:
        raise InvalidInput(f"the template holds the real value; write {PLACEHOLDER_MARK} in its place")
    return LoginFile(path, template)


def _to_seal(request: CredentialRequest) -> Secret:
    text, what = request.value.get_secret_value() if request.value else "", "the credential's value"
    if request.command is not None:
        if text or not request.command.get_secret_value().strip():
            raise InvalidInput("--command takes a shell command that prints the value, and no value beside it")
        return Secret(request.command.get_secret_value().encode())
    if request.oauth is not None:
        main = "clientsecret" if request.oauth.grant == "client-credentials" else "refreshtoken"
        fields = values.fields_of(text) or {main: text}
        kept = {name: str(fields[name]) for name in ("clientsecret", "refreshtoken") if fields.get(name)}
        values.parse_value(kept.get(main, ""), "the client secret" if main == "clientsecret" else "the refresh token")
        return Secret(json.dumps({name: value.strip() for name, value in kept.items()}).encode())
    if request.aws:
        values.parse_aws(text, what)
        return Secret(text.encode())
    return values.parse_value(text, what)
