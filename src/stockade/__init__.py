"""Run AI agents inside a boundary. The names in `__all__` are the whole public interface."""

TYPE_CHECKING = False  # Not from `typing`, so that the command does not pay for that import here.
if TYPE_CHECKING:
    from stockade.client.approvals import Approval, AsyncApproval
    from stockade.client.async_sandbox import AsyncSandbox
    from stockade.client.execution import AsyncExecution, Denial, ExecResult, Execution, Output
    from stockade.client.sandbox import Sandbox
    from stockade.client.workspace import AsyncWorkspace, HeldChange, Workspace, WorkspaceResult
    from stockade.model.errors import (
        CommandNotExecutable,
        CommandNotFound,
        Conflict,
        FileTooLarge,
        Forbidden,
        InvalidInput,
        IsAFolder,
        NotFound,
        SandboxEnded,
        SandboxFailed,
        StockadeError,
        Unauthenticated,
        Unavailable,
    )

__all__ = [
    "Approval",
    "AsyncApproval",
    "AsyncExecution",
    "AsyncSandbox",
    "AsyncWorkspace",
    "CommandNotExecutable",
    "CommandNotFound",
    "Conflict",
    "Denial",
    "ExecResult",
    "Execution",
    "FileTooLarge",
    "Forbidden",
    "HeldChange",
    "InvalidInput",
    "IsAFolder",
    "NotFound",
    "Output",
    "Sandbox",
    "SandboxEnded",
    "SandboxFailed",
    "StockadeError",
    "Unauthenticated",
    "Unavailable",
    "Workspace",
    "WorkspaceResult",
]


def __getattr__(name: str) -> object:
    """On first use: every process of the platform imports this package, and few need the SDK."""
    from importlib import import_module

    if name in __all__:
        for module in (
            "model.errors",
            "client.execution",
            "client.sandbox",
            "client.async_sandbox",
            "client.approvals",
            "client.workspace",
        ):
            if found := getattr(import_module(f"stockade.{module}"), name, None):
                return found
    raise AttributeError(f"module 'stockade' has no attribute {name!r}")
