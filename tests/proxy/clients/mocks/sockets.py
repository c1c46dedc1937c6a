"""The server's side of a WebSocket with JSON messages, as an answer of a `Site`."""

import json

from websockets.frames import Frame, Opcode
from websockets.utils import accept_key


def json_socket(request, answer):
    """`answer(message)` yields the messages to send back, or frames."""
    accept = accept_key(request.header("Sec-WebSocket-Key"))
    fields = f"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}"
    yield f"HTTP/1.1 101 Switching Protocols\r\n{fields}\r\n\r\n".encode()
    message = b""
    while (frame := _frame(request.reader)).opcode is not Opcode.CLOSE:
        if frame.opcode is Opcode.PING:
            yield Frame(Opcode.PONG, frame.data).serialize(mask=False)
        elif frame.opcode is not Opcode.PONG:
            message += frame.data
            if frame.fin:
                for each in answer(json.loads(message)):
                    sent = each if isinstance(each, Frame) else Frame(Opcode.TEXT, json.dumps(each).encode())
                    yield sent.serialize(mask=False)
                message = b""
    yield frame.serialize(mask=False)
    raise EOFError


def _frame(reader):
    def read_exact(size):
        if len(data := reader.read(size)) < size:
            raise ConnectionResetError
        return data
        yield

    try:
        next(Frame.parse(read_exact, mask=True))
    except StopIteration as parsed:
        return parsed.value
