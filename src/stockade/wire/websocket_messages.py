"""Turns one direction of a WebSocket (RFC 6455), with no extension, into whole messages, and those into frames."""

from collections.abc import Generator, Iterator

from websockets.exceptions import WebSocketException
from websockets.frames import CTRL_OPCODES, Frame, Opcode
from websockets.streams import StreamReader

from stockade.model import limits

_PIECE_BYTES = 256 * limits.KIB


class BadFrames(Exception):
    """The peer broke the protocol or a bound. Nothing follows."""


class MessageReader:
    """Joins fragments. A control frame between them comes out at once."""

    def __init__(self, from_client: bool) -> None:
        self._from_client, self._stream = from_client, StreamReader()
        self._parser: Generator[None, None, Frame] | None = None
        self._opcode: Opcode | None = None
        self._fragments = bytearray()

    @property
    def held(self) -> int:
        return len(self._stream.buffer) + len(self._fragments)

    def feed(self, data: bytes) -> list[Frame]:
        """Raises BadFrames."""
        self._stream.feed_data(data)
        messages, frames = [], 0
        while (frame := self._next_frame()) is not None:
            frames += 1
            if self._from_client and frames > limits.FRAMES_AT_ONCE:
                raise BadFrames(f"over {limits.FRAMES_AT_ONCE} WebSocket frames came at once")
            if (message := frame if frame.opcode in CTRL_OPCODES else self._joined(frame)) is not None:
                messages.append(message)
        return messages

    def _next_frame(self) -> Frame | None:
        room = limits.INSPECTED_BYTES - len(self._fragments)
        self._parser = self._parser or Frame.parse(self._stream.read_exact, mask=self._from_client, max_size=room)
        try:
            next(self._parser)
        except StopIteration as parsed:
            self._parser = None
            frame: Frame = parsed.value
            return frame
        except WebSocketException as error:
            raise BadFrames(f"a WebSocket frame is too large, compressed or malformed: {error}") from None
        return None

    def _joined(self, frame: Frame) -> Frame | None:
        if (frame.opcode is Opcode.CONT) != (self._opcode is not None):
            raise BadFrames("a WebSocket message's fragments are out of order")
        if frame.fin and self._opcode is None:
            return frame
        self._opcode = self._opcode or frame.opcode
        self._fragments += frame.data
        if not frame.fin:
            return None
        message, self._opcode, self._fragments = Frame(self._opcode, bytes(self._fragments)), None, bytearray()
        return message


def frames_of(message: Frame, from_client: bool) -> Iterator[bytes]:
    """Written anew. A large message goes in fragments, so that the caller can pause between them."""
    size = len(message.data)
    for at in range(0, size or 1, _PIECE_BYTES):
        piece, is_last = message.data[at : at + _PIECE_BYTES], at + _PIECE_BYTES >= size
        yield Frame(Opcode.CONT if at else message.opcode, piece, is_last).serialize(mask=from_client)
