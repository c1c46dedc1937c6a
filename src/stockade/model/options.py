"""The table of the options of `stockade run` and `stockade sandbox create`.

The command's parser, the keys of a profile, the SDK's keywords and the reference are made from it. The API's
`CreateRequest` takes its descriptions from it, and a test holds its fields to it.

A new option is an entry in `Options`, a field of `CreateRequest`, and what it does (`server/sandboxes/options.py`).
"""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict, get_origin

from stockade.model import limits
from stockade.model.quantities import format_millicpu, format_size

Path = str | os.PathLike[str]
PolicySource = Path | Mapping[str, Any]  # A file, a stored policy's name, or the policy itself: {"rules": [...]}.
DriverKind = Literal["local", "kubernetes"]
Shape = Literal["value", "switch", "list", "mapping"]


class Option:
    """All about one option but its name and type.

    No dataclass: that import would take the start of `run` and `exec` from 133 to 165 million instructions
    (cachegrind, Python 3.11).
    """

    name: str
    shape: Shape  # Follows from its type.

    def __init__(
        self,
        metavar: str | None,
        summary: str,
        *,
        flags: str = "",  # By default its name, with hyphens.
        default: str | None = None,  # As the help shows it. The server applies it.
        unsupported: Mapping[DriverKind, str] | None = None,  # The drivers that refuse it, each with `cause; fix`.
        changeable: bool = False,  # `sandbox update` takes it too.
        host_folder: bool = False,  # The client makes it absolute. In a profile it starts at the profile's folder.
        in_profile: bool = True,
        in_api: bool = True,  # False if the client acts on it.
    ) -> None:
        self.metavar, self.summary, self._flags, self.default = metavar, summary, flags, default
        self.unsupported, self.changeable, self.host_folder = unsupported or {}, changeable, host_folder
        self.in_profile, self.in_api = in_profile, in_api

    @property
    def flags(self) -> list[str]:
        """On the command line. The long one is last."""
        return self._flags.split() or ["--" + self.name.replace("_", "-")]

    @property
    def help(self) -> str:
        return self.summary if self.default is None else f"{self.summary}; default: {self.default}"

    def refusal(self, driver: DriverKind) -> str | None:
        """The message for a user who gives this option to a driver that does not support it."""
        return f"{self.flags[-1]}: {self.unsupported[driver]}" if driver in self.unsupported else None


_NEEDS_HOST_FOLDERS: Mapping[DriverKind, str] = {
    "kubernetes": "a cluster has no host folders; use --workspace, `stockade sandbox cp` or --volume"
}

NO_BUILDS = "a cluster builds no images; build one with your own tools, push it to a registry, and give it as --image"


class Options(TypedDict, total=False):
    """The options of a new sandbox, under the names and with the types that `Sandbox.create` takes."""

    name: Annotated[str | None, Option("NAME", "the sandbox's name", default="generated")]
    image: Annotated[
        str | None,
        Option("REF", "a registry reference, oci:DIR:TAG, oci-archive:FILE or docker-archive:FILE", default="host"),
    ]
    setup: Annotated[
        str | None,
        Option(
            "COMMAND",
            "a shell command that prepares the image, as its root; it runs once, and the result is kept",
            unsupported={"kubernetes": NO_BUILDS},
        ),
    ]
    snapshot: Annotated[
        str | None,
        Option("SNAPSHOT", "start with a snapshot's files, and by default its image", flags="--from"),
    ]
    policy: Annotated[
        PolicySource | None,
        Option("FILE|NAME", "the rules for its calls; without any, all are denied", changeable=True),
    ]
    allow: Annotated[Sequence[str], Option("PATTERN", "allow a host, after the policy's own rules", changeable=True)]
    packages: Annotated[
        Sequence[str],
        Option("TOOLS", "read the indexes of your pip, npm, cargo or go; also `auto` and `none`", in_api=False),
    ]
    git_fetch: Annotated[bool, Option(None, "fetch from the workspace's remote, with your git's login", in_api=False)]
    git_push: Annotated[Sequence[str], Option("BRANCH", "also push these branches, such as 'agent/*'", in_api=False)]
    auto_stop: Annotated[str | float | None, Option("DURATION", "idle time until it stops, or `off`", changeable=True)]
    auto_delete: Annotated[
        str | float | None, Option("DURATION", "stopped time until it is deleted, or `off`", changeable=True)
    ]
    budget: Annotated[
        str | int | None, Option("TOKENS", "what its model calls may use in all, such as 2M, or `off`", changeable=True)
    ]
    explain_denials: Annotated[bool, Option(None, "answer a call to a host that no rule allows with a 403")]
    secrets: Annotated[
        Mapping[str, str],  # Values by VAR@PATTERN. The command and a profile name the keys, and $VAR has the value.
        Option("VAR@PATTERN", "keep $VAR outside, and add it to requests for these hosts", flags="--secret"),
    ]
    env: Annotated[Mapping[str, str], Option("K=V", "set a variable", flags="-e --env")]
    workdir: Annotated[str | None, Option("DIR", "the working folder", flags="-w --workdir")]
    workspace: Annotated[Path | None, Option("DIR", "a host folder to work on, through a copy", host_folder=True)]
    read_only: Annotated[Sequence[str], Option("GLOB", "paths in the workspace whose changes are held")]
    hide: Annotated[Sequence[str], Option("GLOB", "paths in the workspace that look empty to the agent")]
    writable_git: Annotated[bool, Option(None, "write back changes to git's hooks and config")]
    review: Annotated[bool, Option(None, "hold every change to the workspace")]
    write_back: Annotated[Sequence[str], Option("GLOB", "paths in the workspace whose changes are not held")]
    reveal: Annotated[Sequence[str], Option("GLOB", "secret files that enter as they are")]
    mounts: Annotated[
        Sequence[Path],
        Option(
            "DIR",
            "a host folder, read-only, at its own path",
            flags="--mount",
            host_folder=True,
            unsupported=_NEEDS_HOST_FOLDERS,
        ),
    ]
    writable: Annotated[Sequence[str], Option("PATH", "a throw-away, writable copy of a folder of the image")]
    volumes: Annotated[Sequence[str], Option("NAME:/PATH", "a folder that outlives the sandbox", flags="--volume")]
    ports: Annotated[Sequence[int], Option("PORT", "expose an HTTP port, behind a token", flags="--port")]
    host_ports: Annotated[
        Sequence[int],
        Option(
            "PORT",
            "a port of the host's localhost, as the same one inside",
            flags="--host-port",
            unsupported={"kubernetes": "a cluster has no such host; name a Service with `stockade tunnel add`"},
        ),
    ]
    labels: Annotated[Mapping[str, str], Option("K=V", "a label to filter by", flags="--label")]
    profile: Annotated[
        Path | None, Option("FILE", "YAML that holds these options and a command", in_profile=False, in_api=False)
    ]
    cpu: Annotated[
        str | float | None, Option("N", "such as 500m or 2", default=format_millicpu(limits.DEFAULT_MILLICPU))
    ]
    memory: Annotated[str | int | None, Option("SIZE", "such as 512Mi", default=format_size(limits.DEFAULT_MEMORY))]
    pids: Annotated[
        int | None,
        Option(
            "N",
            "processes and threads",
            default=str(limits.DEFAULT_PIDS),
            unsupported={
                "kubernetes": "Kubernetes has no limit of processes for one pod; set the kubelet's podPidsLimit"
            },
        ),
    ]
    disk: Annotated[str | int | None, Option("SIZE", "such as 20Gi", default=format_size(limits.DEFAULT_DISK))]
    runtime: Annotated[
        str | None,
        Option(
            "NAME",
            "runc, or gvisor for a kernel of its own",
            default="runc",
            unsupported={"kubernetes": "on a cluster only sandbox.k8s.runtimeClassName chooses the runtime; drop it"},
        ),
    ]
    command: Annotated[Sequence[str] | str | None, Option("-- COMMAND", "the program to run, and its arguments")]


class _RunOptions(TypedDict, total=False):
    """What `run` takes besides."""

    rm: Annotated[bool, Option(None, "delete the sandbox when the command ends", in_api=False)]
    timeout: Annotated[
        str,
        Option(
            "DURATION", "then kill the command and all it started, and exit with 124", in_profile=False, in_api=False
        ),
    ]


class _AgentOptions(TypedDict, total=False):
    """What `agent` takes besides. They change its preset's rules, so `run` passes over them in a profile."""

    web_search: Annotated[bool, Option(None, "let the model's provider search the web for the agent", in_api=False)]
    model_tools: Annotated[
        Sequence[str],
        Option("NAME", "let it run another tool, such as code_execution", flags="--model-tool", in_api=False),
    ]


def _table(declared: Mapping[str, Any]) -> dict[str, Option]:
    shapes: dict[object, Shape] = {bool: "switch", Sequence: "list", Mapping: "mapping"}
    table = {}
    for name, annotated in declared.items():
        kind, table[name] = annotated.__origin__, annotated.__metadata__[0]
        table[name].name, table[name].shape = name, shapes.get(get_origin(kind) or kind, "value")
    return table


OPTIONS = _table(Options.__annotations__)
RUN_OPTIONS = _table(_RunOptions.__annotations__)
AGENT_OPTIONS = _table(_AgentOptions.__annotations__)
# Those that apply to the sandbox in which `image build` or `--setup` runs its command.
BUILD_OPTIONS = (
    *("policy", "allow", "packages", "explain_denials", "secrets", "env", "host_ports"),
    *("cpu", "memory", "pids", "disk", "runtime"),
)


def names_shaped(shape: Shape) -> list[str]:
    return [name for name, option in OPTIONS.items() if option.shape == shape]
