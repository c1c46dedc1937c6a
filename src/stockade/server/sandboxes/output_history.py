"""The latest output of a lasting command, from which a terminal that attaches gets its screen."""

from stockade.model import limits
from stockade.text.terminal_modes import TerminalModes


class OutputHistory:
    """A bounded tail of the output, and the modes that the rest has left. Positions count from the first byte."""

    def __init__(self) -> None:
        self.start = 0
        self._kept, self._modes_at_start = bytearray(), TerminalModes()

    @property
    def end(self) -> int:
        return self.start + len(self._kept)

    def add(self, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - limits.REPLAY_BYTES) > 0:
            self._modes_at_start.feed(bytes(self._kept[:excess]))
            del self._kept[:excess]
            self.start += excess

    def piece_from(self, position: int) -> bytes:
        return bytes(self._kept[position - self.start : position - self.start + limits.STREAM_CHUNK])

    def replay(self) -> bytes:
        """For a fresh terminal. It begins in the middle of no sequence or character."""
        return self._modes_at_start.setting_up() + self._modes_at_start.unfinished + self._kept
