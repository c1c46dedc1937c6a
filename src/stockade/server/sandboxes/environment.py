"""Builds the `Command` that a driver runs: its arguments, environment variables and working folder."""

from collections.abc import Sequence

from stockade.drivers.driver import Command
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.spec import BUILD_APT_CONFIG, BUILD_TRUST_BUNDLE, GVISOR, HOME, TRUST_BUNDLE, USER, Image
from stockade.server.registry import Sandbox

SHELL = ("/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")

# For the tools that carry roots of their own, and so would not look in /etc/ssl.
_TRUST_VARIABLES = """
    SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO PIP_CERT AWS_CA_BUNDLE
    CARGO_HTTP_CAINFO GRPC_DEFAULT_SSL_ROOTS_FILE_PATH HTTPLIB2_CA_CERTS DENO_CERT NIX_SSL_CERT_FILE
    CONDA_SSL_VERIFY HEX_CACERTS_PATH
""".split()
_HARNESS = {
    "HOME": HOME,
    "USER": USER,
    "LOGNAME": USER,
    "NPM_CONFIG_PREFIX": f"{HOME}/.local",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",  # They are read-only, so pip installs in the home.
    **dict.fromkeys(_TRUST_VARIABLES, TRUST_BUNDLE),
}
_OF_A_BUILD = {
    "HOME": HOME,  # It holds the login files, and is not kept.
    "USER": "root",
    "LOGNAME": "root",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_CONFIG": BUILD_APT_CONFIG,
    **dict.fromkeys(_TRUST_VARIABLES, BUILD_TRUST_BUNDLE),
}
# gVisor tells a watcher only of the changes that were made inside, and so of none of the user's.
_POLLING = {"CHOKIDAR_USEPOLLING": "true", "WATCHPACK_POLLING": "true", "WATCHFILES_FORCE_POLLING": "true"}
_GITS_LAST_RESORT = f"{USER}@stockade.invalid"  # Any identity that is configured comes first.
_RECOGNISABLE = 8  # A shorter secret may stand in a command by chance.
_ONE_ARGUMENT_BYTES = 128 * limits.KIB - 1  # The kernel's limit.


def main_argv(image: Image, given: Sequence[str]) -> tuple[str, ...]:
    """As in Docker: a command replaces CMD, and follows ENTRYPOINT."""
    return (*image.entrypoint, *(given or image.command))


def command_for(
    sandbox: Sandbox,
    argv: Sequence[str],
    env: dict[str, str] | None = None,
    workdir: str | None = None,
    terminal: tuple[int, int] | None = None,
    logged: bool = False,
) -> Command:
    spec = sandbox.stored.spec
    variables = {"LANG": "C.UTF-8", "SHELL": "/bin/sh", **({"TERM": "xterm-256color"} if terminal else {})}
    variables |= _POLLING if spec.workspace and spec.runtime == GVISOR else {}
    variables |= ({"EMAIL": _GITS_LAST_RESORT} if spec.any_workspace else {}) | spec.image.env
    variables |= _OF_A_BUILD if spec.is_build else _HARNESS
    variables |= {"PATH": ":".join(spec.search_path), **_own_env(sandbox), **sandbox.variables}
    variables |= env or {}
    sizes = [len(each.encode()) for each in (*argv, *(f"{name}={value}" for name, value in variables.items()))]
    if sum(sizes) + 9 * len(sizes) > limits.ARGUMENT_BYTES or max(sizes) > _ONE_ARGUMENT_BYTES:
        raise InvalidInput("the command is over 1.5 MiB, or one argument or variable is over 128 KiB; put it in a file")
    workdir = workdir or spec.workdir or (None if spec.any_workspace else spec.image.workdir)
    return Command(tuple(argv), variables, workdir or spec.workspace_paths[-1], terminal, logged)


def _own_env(sandbox: Sandbox) -> dict[str, str]:
    """With the placeholders of added secrets filled in, for tools that take a login only as a part of a URL."""
    env = sandbox.stored.spec.env
    for variable in sandbox.stored.spec.added_secrets:
        mark, placeholder = "{{" + variable + "}}", sandbox.variables.get(variable, "")
        env = {name: value.replace(mark, placeholder) for name, value in env.items()}
    return env


def without_secrets(
    sandbox: Sandbox, argv: Sequence[str], env: dict[str, str]
) -> tuple[tuple[str, ...], dict[str, str], list[str]]:
    """Invariant 7, against a slip of the caller's: their own shell has expanded $TOKEN. Also returns warnings."""
    texts, warnings = [*argv, *env.values()], []
    for credential in sandbox.grant.credentials if sandbox.grant else ():
        value = credential.value.secret.reveal().decode() if credential.value else ""
        if len(value) >= _RECOGNISABLE and any(value in each for each in texts):
            texts = [each.replace(value, credential.placeholder.decode()) for each in texts]
            warnings.append(
                f"the real value of {credential.name} stood in the command or in -e; its placeholder went in instead"
            )
    return tuple(texts[: len(argv)]), dict(zip(env, texts[len(argv) :], strict=True)), warnings
