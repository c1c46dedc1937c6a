"""A sandbox as a backend of LangChain's deepagents."""

from stockade.client.sandbox import Sandbox, as_async
from stockade.integrations import shell
from stockade.integrations.extras import needs_extra
from stockade.model import limits
from stockade.model.errors import Forbidden, InvalidInput, IsAFolder, NotFound

with needs_extra("deepagents"):
    from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
    from deepagents.backends.sandbox import BaseSandbox

__all__ = ["StockadeSandbox"]

_FILE_ERRORS: dict[type[Exception], str] = {
    NotFound: "file_not_found",
    Forbidden: "permission_denied",
    IsAFolder: "is_directory",
}


class StockadeSandbox(BaseSandbox):
    """A deepagents backend for a `Sandbox`, which it neither stops nor deletes. The file tools need `python3` in its
    image.
    """

    def __init__(
        self, box: Sandbox, *, timeout: int = limits.TOOL_SECONDS, max_output: int = limits.DEEPAGENTS_OUTPUT_BYTES
    ) -> None:
        """`timeout` is in seconds, for a command that names none. 0 is no limit."""
        if not isinstance(box, Sandbox):
            raise TypeError(f"StockadeSandbox takes the result of Sandbox.create, not a {type(box).__name__}")
        self._box, self._timeout, self._max_output = box, timeout, max_output

    @property
    def id(self) -> str:
        return self._box.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _response(shell.run(self._box, command, self._seconds(timeout), self._max_output))
        except InvalidInput as error:  # The model's mistake, which it can mend.
            return ExecuteResponse(f"stockade: {error}", exit_code=1)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        box = as_async(self._box)
        try:
            return _response(await shell.run_async(box, command, self._seconds(timeout), self._max_output))
        except InvalidInput as error:
            return ExecuteResponse(f"stockade: {error}", exit_code=1)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return list(map(self._download, paths))

    def _seconds(self, timeout: int | None) -> int | None:
        return (self._timeout if timeout is None else timeout) or None

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not _is_valid(path):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self._box.write_file(path, content)
        except (NotFound, Forbidden, InvalidInput) as error:
            return FileUploadResponse(path, error=self._file_error(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, self._box.read_file(path))
        except (NotFound, Forbidden, InvalidInput) as error:
            return FileDownloadResponse(path, error=self._file_error(error))

    def _file_error(self, error: Exception) -> str:
        if isinstance(error, NotFound):
            self._box.info()  # Raises if it is the sandbox that is gone.
        return _FILE_ERRORS.get(type(error), str(error))


def _is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path


def _response(report: shell.Report) -> ExecuteResponse:
    """Notes follow a failure alone: deepagents parses the output of its own commands."""
    notes = [f"stockade: {each}" for each in report.notes] if report.exit_code else []
    return ExecuteResponse("\n".join([report.output, *notes]), report.exit_code, report.truncated)
