"""Failures that a user can act on. Each message names the cause and the fix, and holds no secret."""


class StockadeError(Exception):
    """The base of every expected failure. `code` and `status` are how it crosses the API."""

    code = "failed"
    status = 500


class InvalidInput(StockadeError):
    """An option, a file or a request is malformed."""

    code = "invalid-input"
    status = 400


class IsAFolder(InvalidInput):
    """A file was to be read or written, and the path names a folder."""

    code = "is-a-folder"


class FileTooLarge(InvalidInput):
    """The file is larger than the `max_bytes` of `read_file`."""


class Unauthenticated(StockadeError):
    """The API token is missing, unknown or expired."""

    code = "unauthenticated"
    status = 401


class Forbidden(StockadeError):
    """The caller's role or quota does not permit this."""

    code = "forbidden"
    status = 403


class NotFound(StockadeError):
    code = "not-found"
    status = 404


class Conflict(StockadeError):
    """The name is taken, or the sandbox is in the wrong state."""

    code = "conflict"
    status = 409


class SandboxEnded(Conflict):
    """The sandbox is stopping, has stopped or has failed, so it takes no command."""

    code = "sandbox-ended"


class SandboxFailed(StockadeError):
    """The boundary could not be built, so nothing ran."""

    code = "sandbox-failed"


class CommandNotFound(StockadeError):
    code = "command-not-found"
    status = 400


class CommandNotExecutable(StockadeError):
    code = "command-not-executable"
    status = 400


class Unavailable(StockadeError):
    """The server, a worker or the audit trail cannot be reached."""

    code = "unavailable"
    status = 503


def error_for(code: str, message: str) -> StockadeError:
    """Rebuild an error from its form in the API."""
    kinds = {kind.code: kind for kind in StockadeError.__subclasses__()}
    kinds |= {IsAFolder.code: IsAFolder, SandboxEnded.code: SandboxEnded}
    return kinds.get(code, StockadeError)(message)
