"""The SDK for asyncio. Each call runs the synchronous one in a thread of its own, so none waits for another."""

import asyncio
import builtins
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from stockade.client.execution import ExecResult, Execution, Output
from stockade.client.sandbox import CreateOptions, ExecOptions, Sandbox, Server
from stockade.model import limits
from stockade.model.threads import start_thread

P = ParamSpec("P")
T = TypeVar("T")


async def _in_thread(work: Callable[[], T], undo: Callable[[T], object] = lambda _: None) -> T:
    """`undo` gets the result if the caller is cancelled meanwhile."""
    result = start_thread(work)
    try:
        return await asyncio.wrap_future(result)
    except asyncio.CancelledError:
        start_thread(lambda: undo(result.result()))
        raise


def _awaitable(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> T:
        return await _in_thread(lambda: method(self._inner, *arguments, **options))

    return call


class AsyncExecution:
    """`Execution`, for `async for` and `async with`."""

    def __init__(self, inner: Execution) -> None:
        self._inner = inner

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def __aiter__(self) -> AsyncIterator[Output]:
        outputs = iter(self._inner)
        while (output := await _in_thread(lambda: next(outputs, None))) is not None:
            yield output

    wait = _awaitable(Execution.wait)
    write = _awaitable(Execution.write)
    drain = _awaitable(Execution.drain)
    close_stdin = _awaitable(Execution.close_stdin)
    signal = _awaitable(Execution.signal)
    resize = _awaitable(Execution.resize)
    kill = _awaitable(Execution.kill)
    close = _awaitable(Execution.close)


class _Creation(Coroutine[Any, Any, "AsyncSandbox"]):
    """Can be awaited, or entered at once with `async with`."""

    def __init__(self, creating: Coroutine[Any, Any, "AsyncSandbox"]) -> None:
        self._creating = creating

    def __await__(self) -> Any:
        return self._creating.__await__()

    def send(self, value: Any) -> Any:
        return self._creating.send(value)

    def throw(self, *error: Any) -> Any:
        return self._creating.throw(*error)

    def close(self) -> None:
        self._creating.close()

    async def __aenter__(self) -> "AsyncSandbox":
        self._sandbox = await self._creating
        return self._sandbox

    async def __aexit__(self, *_: object) -> None:
        await self._sandbox.__aexit__()


class AsyncSandbox:
    """`Sandbox`, with each method to be awaited. Cancelling `exec` kills its command."""

    def __init__(self, inner: Sandbox) -> None:
        self.name, self.id = inner.name, inner.id
        self._inner = inner

    @classmethod
    def create(cls, **given: Unpack[CreateOptions]) -> _Creation:
        async def create() -> AsyncSandbox:
            return cls(await _in_thread(lambda: Sandbox.create(**given), Sandbox.delete))

        return _Creation(create())

    @classmethod
    async def get(cls, name: str, **server: Unpack[Server]) -> Self:
        return cls(await _in_thread(lambda: Sandbox.get(name, **server)))

    @classmethod
    async def list(cls, labels: Mapping[str, str] | None = None, **server: Unpack[Server]) -> builtins.list[Self]:
        return [cls(each) for each in await _in_thread(lambda: Sandbox.list(labels, **server))]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await _in_thread(self._inner.__exit__)

    def __repr__(self) -> str:
        return f"<AsyncSandbox {self.name}>"

    async def exec(
        self,
        command: Sequence[str] | str,
        *,
        stdin: bytes | str = b"",
        max_output: int = limits.RESULT_BYTES,
        **given: Unpack[ExecOptions],
    ) -> ExecResult:
        async with await self.stream(command, **given) as execution:
            await execution.write(stdin)
            await execution.close_stdin()
            return await execution.wait(max_output)

    async def stream(self, command: Sequence[str] | str, **given: Unpack[ExecOptions]) -> AsyncExecution:
        return AsyncExecution(await _in_thread(lambda: self._inner.stream(command, **given), Execution.close))

    write_file = _awaitable(Sandbox.write_file)
    read_file = _awaitable(Sandbox.read_file)
    copy_in = _awaitable(Sandbox.copy_in)
    copy_out = _awaitable(Sandbox.copy_out)
    info = _awaitable(Sandbox.info)
    logs = _awaitable(Sandbox.logs)
    url = _awaitable(Sandbox.url)
    proxy_url = _awaitable(Sandbox.proxy_url)
    audit = _awaitable(Sandbox.audit)
    update = _awaitable(Sandbox.update)
    stop = _awaitable(Sandbox.stop)
    start = _awaitable(Sandbox.start)
    delete = _awaitable(Sandbox.delete)
