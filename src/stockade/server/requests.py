"""The API's request bodies. Only their shape is checked here; the services check their meaning."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.options import OPTIONS
from stockade.model.text import quoted
from stockade.server.callers import Role

B = TypeVar("B", bound="Body")
Texts = Annotated[list[str], Field(max_length=limits.LIST_ITEMS)]
Dimension = Annotated[int, Field(ge=0, lt=65536)]

_TOO_MANY = (
    f"a request holds at most {limits.REQUEST_VALUES} values, of which {limits.REQUEST_NON_TEXTS} may be "
    "other than text; send fewer"
)


class Body(BaseModel):
    """The base of all request bodies: it refuses unknown fields, NUL characters and too many values."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _has_few_faults(cls, data: Any) -> Any:
        """pydantic describes every fault that it finds, so a body that could hold very many is refused first."""
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"there is no field {quoted(key)}; see /openapi.json")
        _check_values(data)
        return data


def parsed(kind: type[B], message: bytes | str) -> B:
    """A message that came by WebSocket."""
    check_size(message.encode() if isinstance(message, str) else message)
    return kind.model_validate_json(message)


def check_size(text: bytes) -> None:
    """Before JSON is parsed, since a value takes up to 30 times as much memory as its text."""
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 2 * limits.REQUEST_VALUES)
    outside_strings = b"".join(pieces[::2])
    values = outside_strings.count(b",") + outside_strings.count(b":")
    if values > limits.REQUEST_VALUES or sum(map(outside_strings.count, b"[{")) > limits.REQUEST_NON_TEXTS:
        raise InvalidInput(_TOO_MANY)


def _check_values(data: Any) -> None:
    pending, non_texts = [data], 0
    while pending:
        if isinstance(value := pending.pop(), str):
            if "\0" in value or not (value.isascii() or value.encode(errors="replace").decode() == value):
                raise ValueError("an argument, variable or path holds NUL or is not UTF-8; pass such bytes in a file")
        elif (non_texts := non_texts + 1) > limits.REQUEST_NON_TEXTS:
            raise ValueError(_TOO_MANY)
        elif isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value


class PolicyText(Body):
    """A policy file's content and name."""

    text: str
    source: str = Field("policy", max_length=255, description="The file's name, for messages and records")


class AddedRules(PolicyText):
    """Rules that a client has made, for an agent's preset or an option."""

    text: str = Field(max_length=limits.ADDED_POLICY_CHARACTERS)


def _describe_options(schema: dict[str, Any]) -> None:
    """In the OpenAPI document, a field without a description of its own gets its option's help."""
    for name, field in schema["properties"].items():
        if name in OPTIONS:
            field.setdefault("description", OPTIONS[name].help)


class PolicyOptions(Body):
    """The options of a sandbox that can change while it runs."""

    model_config = ConfigDict(json_schema_extra=_describe_options)

    policy: PolicyText | str | None = Field(None, description="A policy's text, or the name of a stored one")
    allow: list[str] = Field([], max_length=10_000)
    auto_stop: str | None = None
    auto_delete: str | None = None
    budget: str | None = None


class LeaseRequest(Body):
    """Names the lease to which a new sandbox's life is tied."""

    id: str = Field(max_length=64)
    patient: bool = Field(False, description="Wait for the holder to reconnect after a lost connection")


class CreateRequest(PolicyOptions):
    """The options of a new sandbox."""

    name: str | None = None
    image: str | None = None
    setup: str | None = None
    snapshot: str | None = None
    explain_denials: bool = False
    secrets: dict[str, SecretStr] = Field({}, max_length=limits.LIST_ITEMS, description="Values by VAR@PATTERN")
    env: dict[str, str] = {}
    workdir: str | None = None
    workspace: str | None = None
    read_only: Texts = []
    hide: Texts = []
    writable_git: bool = False
    review: bool = False
    write_back: Texts = []
    reveal: Texts = []
    mounts: Texts = []
    writable: Texts = []
    volumes: Texts = Field([], description="Each is NAME:/PATH")
    ports: Texts = []
    host_ports: Texts = []
    labels: dict[str, str] = Field({}, max_length=limits.LIST_ITEMS)
    cpu: str | None = None
    memory: str | None = None
    pids: str | None = None
    disk: str | None = None
    runtime: str | None = None
    command: list[str] = []
    background: bool = Field(True, description="Start the command, or the image's own. False leaves that to an exec")
    lease: LeaseRequest | None = Field(None, description="Delete the sandbox when this lease is no longer held")
    client_workspace: bool = Field(False, description="The workspace is the caller's folder, and it sends the files")
    added_rules: list[AddedRules] = Field(
        [], max_length=limits.ADDED_POLICIES, description="They decide about their hosts, unless `policy` says more"
    )
    first_settings: dict[str, Annotated[str, Field(max_length=limits.ADDED_POLICY_CHARACTERS)]] = Field(
        {}, max_length=limits.ADDED_FILES, description="Texts by their path in the home, written if it lacks them"
    )
    added_ports: Texts = Field(
        [], description="Of the host's localhost, each as localhost-PORT.tunnel.internal (admin)"
    )
    added_secrets: Texts = Field(
        [], description="Variables of `secrets` that only `added_rules` send. In `env`, {{VAR}} is the placeholder"
    )
    added_files: dict[str, Annotated[str, Field(max_length=limits.ADDED_POLICY_CHARACTERS)]] = Field(
        {}, max_length=limits.ADDED_FILES, description="Texts by their path from the home, written at each start"
    )


class BuildRequest(CreateRequest):
    """An image to build: `command` runs in `image`. Of the other fields it takes those of `stockade image build`."""

    tag: str = Field(description="The new image's name")


class BuildSandboxRequest(CreateRequest):
    """Asks for the sandbox in which a build runs. Only the server makes one: no route takes it."""


class SnapshotRequest(Body):
    """The options of `stockade sandbox snapshot`."""

    name: str | None = Field(None, description="The snapshot's name; default: generated")


class Fork(Body):
    """One of the sandboxes that a `ForkRequest` asks for."""

    name: str | None = None
    lease: LeaseRequest | None = Field(None, description="Delete the sandbox when this lease is no longer held")


class ForkRequest(Body):
    """The options of `stockade sandbox fork`."""

    forks: list[Fork] = Field([Fork(lease=None)], min_length=1, max_length=limits.FORKS)


class WorkspaceRequest(Body):
    """Which sandbox's changes: the named one's, or those of the latest that worked where `folder` lies."""

    folder: str | None = None
    sandbox: str | None = None
    paths: Texts = Field([], description="From `folder`, or else from the workspace's top. None stands for all")
    digests: Texts | None = Field(None, description="Apply or discard only these changes, and none if one is stale")
    undone: bool | None = Field(None, description="Undo only if the log still says this of the run")


class ReportedEvent(Body):
    """What a client has done to some paths of its workspace."""

    action: Literal["write", "hold", "apply", "discard", "undo"]
    paths: list[Annotated[str, Field(max_length=limits.RECORD_TEXT)]] = Field(max_length=limits.REPORTED_PATHS)
    count: int = Field(ge=0, lt=2**32, description="Of all the paths, of which the list may have only the first")
    reason: str | None = Field(None, max_length=limits.RECORD_TEXT)


class WorkspaceReport(Body):
    """For the audit trail."""

    receipt: str = Field(max_length=32 * limits.KIB)
    events: list[ReportedEvent] = Field(max_length=limits.REPORTED_EVENTS)


class ExecRequest(Body):
    """The first message on an `exec` WebSocket: the command to run."""

    command: list[str] = []
    env: dict[str, str] = {}
    workdir: str | None = None
    terminal: tuple[Dimension, Dimension] | None = None  # Rows and columns.
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)
    kill_on_close: bool = False  # A `kill` that is sent just before the close can be lost with the connection.
    main: bool = False  # The image's ENTRYPOINT and CMD apply, and the output is logged.
    lasting: bool = False  # The server holds its terminal, so it goes on when the client leaves.
    mirror: bool = False  # The shell of a client's workspace, in the place of `command`. It keeps no sandbox awake.
    unbound: Texts = []  # The variables in a client's workspace whose placeholders stand for nothing.


class AttachRequest(Body):
    """The first message on an `attach` WebSocket."""

    terminal: tuple[Dimension, Dimension]


class ExecControl(Body):
    """A later text message on an `exec` WebSocket."""

    type: Literal["eof", "signal", "resize", "kill"]
    number: int = Field(15, ge=1, le=64)
    size: tuple[Dimension, Dimension] = (24, 80)


class OAuthRequest(Body):
    """How to get a credential's value from an OAuth 2 token endpoint."""

    grant: Literal["client-credentials", "refresh-token"]
    token_url: str = Field(max_length=2048)
    client_id: str = Field(max_length=2048)
    parameters: dict[str, Annotated[str, Field(max_length=4096)]] = Field(
        {}, max_length=32, description="Such as scope"
    )
    secret_in_body: bool = False


class CredentialRequest(Body):
    """The options of `stockade credential set`."""

    value: SecretStr | None = Field(None, description="The secret; for `oauth`, the client secret or refresh token")
    command: SecretStr | None = Field(None, description="A shell command on the server that prints the value")
    oauth: OAuthRequest | None = None
    ttl: str | None = Field(None, description="How long a renewed value is kept, if it names no expiry")
    aws: bool = False
    file: str | None = Field(None, description="Where in the sandbox's home `template` is written")
    template: str | None = None
    env: str | None = None
    hosts: Texts
    headers: Texts = []
    query: Texts = []
    share: Texts = Field([], description="Users who may use it, or `*`")
    owner: str | None = None


class TunnelRequest(Body):
    """The options of `stockade tunnel add`."""

    name: str
    service: str = Field(description="HOST:PORT")
    allow_credentials: bool = False


class PullRequest(Body):
    """An image to pull, and the caller's registry logins."""

    reference: str
    logins: dict[str, dict[str, SecretStr]] = Field({}, description="As under `auths` in a Docker config")


class DeviceCode(Body):
    """Names the login that `stockade login` waits for."""

    device_code: str = Field(pattern="^[ -~]+$")


class TokenRequest(Body):
    """The options of `stockade token create`."""

    user: str
    role: Role = Role.USER
    expires: str = Field("30d", description="A duration")
