"""The sandbox type `stockade` of Inspect AI, which finds this module by its entry point."""

import contextlib
import errno
import logging
import os
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict

from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.options import secret_from_environment
from stockade.integrations.extras import needs_extra
from stockade.model import limits
from stockade.model.errors import (
    CommandNotExecutable,
    CommandNotFound,
    Conflict,
    FileTooLarge,
    Forbidden,
    InvalidInput,
    IsAFolder,
    NotFound,
    SandboxFailed,
    Unavailable,
)
from stockade.model.spec import UID, USER
from stockade.model.text import printable

with needs_extra("inspect"):
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxConnection,
        SandboxEnvironment,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        sandboxenv,
    )

__all__ = ["StockadeConfig", "StockadeEnvironment"]

_log = logging.getLogger(__name__)
_ERRNOS: dict[type[Exception], int] = {NotFound: errno.ENOENT, Forbidden: errno.EACCES, IsAFolder: errno.EISDIR}


class StockadeConfig(BaseModel):
    """Options of `Sandbox.create`. Inspect writes them into its logs, so a secret is named here, and never held."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    image: str | None = None
    policy: str | dict[str, Any] | None = None
    allow: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    git_fetch: bool | None = None  # This and the next are about the workspace that `profile` names.
    git_push: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()  # Each is VAR@PATTERN, with the value in $VAR.
    env: dict[str, str] = {}
    workdir: str | None = None
    mounts: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    host_ports: tuple[int, ...] = ()
    profile: str | None = None
    labels: dict[str, str] = {}
    cpu: str | float | None = None
    memory: str | int | None = None
    pids: int | None = None
    disk: str | int | None = None
    runtime: str | None = None
    command: tuple[str, ...] | str | None = None

    def __hash__(self) -> int:
        """Inspect keeps configs in sets. Equal mappings may differ in their order, so they are left out."""
        return hash(tuple(value for _, value in self if not isinstance(value, dict)))


@sandboxenv(name="stockade")
class StockadeEnvironment(SandboxEnvironment):
    """One sandbox for each sample. It ends with the sample, or at the latest with the process."""

    def __init__(self, box: AsyncSandbox) -> None:
        super().__init__()
        self.box = box

    @classmethod
    def config_files(cls) -> list[str]:
        return ["stockade.yaml", "stockade.yml"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> StockadeConfig:
        return StockadeConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return limits.INSPECT_SANDBOXES

    def default_polling_interval(self) -> float:
        return 0.2

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, BaseModel):
            config = StockadeConfig(profile=config)
        if not isinstance(config, StockadeConfig):
            raise InvalidInput(f"a {type(config).__name__} cannot configure stockade; give a StockadeConfig or a file")
        options = config.model_dump(exclude_none=True)
        options["secrets"] = {each: secret_from_environment(each) for each in config.secrets}
        options["labels"] = {"inspect-task": task_name, **config.labels}
        return {"default": cls(await AsyncSandbox.create(**options))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: BaseModel | str | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for each in environments.values():
            await each.as_type(cls).box.delete()

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        _check_user(user)
        return SandboxConnection(type="stockade", command=f"stockade exec {self.box.name} -- sh -l")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _check_user(user)
        most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            result = await self.box.exec(
                cmd, stdin=input or b"", workdir=cwd, env=env, timeout=timeout or None, max_output=most
            )
        except CommandNotExecutable as error:
            raise PermissionError(errno.EACCES, str(error)) from None
        except (CommandNotFound, InvalidInput, SandboxFailed) as error:  # A model's mistake must not end its sample.
            return ExecResult(False, 127 if isinstance(error, CommandNotFound) else 126, "", f"{error}\n")
        except (NotFound, Conflict, Unavailable) as error:
            raise SandboxUnavailableError(str(error)) from None
        for text in (*result.notices, *(f"denied {each.call}; {each.fix}" for each in result.denials)):
            _log.warning("%s: %s", self.box.name, printable(text))
        stdout, stderr = result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")
        if result.timed_out:
            raise SandboxTimeoutError(f"the command ran for over {timeout} seconds", stdout + stderr, reason="command")
        if result.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stdout + stderr)
        return ExecResult(result.exit_code == 0, result.exit_code, stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        _check_user(user)
        with _as_inspect_expects(file):
            await self.box.write_file(file, contents)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        _check_user(user)
        with _as_inspect_expects(file):
            content = await self.box.read_file(file, SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        return content.decode() if text else content


def _check_user(user: str | None) -> None:
    if user not in (None, USER, str(UID)):
        raise SandboxUserUnsupportedError(
            f"a Stockade sandbox has one user, {USER}, and not {user!a}; do that user's work when the image is built"
        )


@contextlib.contextmanager
def _as_inspect_expects(file: str) -> Iterator[None]:
    try:
        yield
    except FileTooLarge:
        raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
    except (Conflict, Unavailable) as error:
        raise SandboxUnavailableError(str(error)) from None
    except (NotFound, Forbidden, IsAFolder) as error:
        number = _ERRNOS[type(error)]
        raise OSError(number, os.strerror(number), file) from error  # Python picks the subclass.
    except InvalidInput as error:
        raise OSError(str(error)) from None
