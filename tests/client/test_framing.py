"""The command's own WebSocket framing is held equal to the library's, which the SDK uses."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from stockade.client.websocket import BINARY, TEXT, LibraryFraming, QuickFraming

DATA = st.sampled_from([0, 1, 125, 126, 127, 65535, 65536]).map(lambda size: (b"abc" * size)[:size])
MESSAGES = st.lists(st.tuples(st.sampled_from([TEXT, BINARY]), st.lists(DATA, min_size=1, max_size=3)), max_size=3)


def as_the_server_reads(written):
    (server := Protocol(Side.SERVER, max_size=None)).receive_data(b"".join(written))
    assert server.parser_exc is None
    return [(each.opcode, bytes(each.data)) for each in server.events_received()]


@pytest.mark.parametrize("kind", [LibraryFraming, QuickFraming])
@settings(max_examples=40)
@given(MESSAGES, st.lists(st.integers(1, 12), max_size=12))
def test_both_read_any_frames_in_any_pieces_and_write_what_a_server_reads(kind, messages, cuts):
    frames = []
    for opcode, parts in messages:
        for at, part in enumerate(parts):
            frames += [(0 if at else opcode, at == len(parts) - 1, part), (Opcode.PING, True, b"ping")]
    wire = b"".join(Frame(Opcode(opcode), data, fin).serialize(mask=False) for opcode, fin, data in frames)
    framing, found = kind((written := []).append), []

    for size in [*cuts, len(wire)]:
        found += framing.feed(wire[:size])
        wire = wire[size:]
    for opcode, parts in messages:
        framing.send(opcode, parts[0])

    assert found == frames
    pongs = [(Opcode.PONG, b"ping")] * (len(frames) // 2)
    assert as_the_server_reads(written) == pongs + [(opcode, parts[0]) for opcode, parts in messages]


def test_exec_imports_none_of_the_slow_libraries(stockade, plain_box):
    argv = [sys.executable, "-X", "importtime", stockade.program, "exec", plain_box.name, "--", "true"]
    lines = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in lines.splitlines()}

    assert "httptools" in imported
    assert not imported & {"asyncio", "ssl", "websockets", "yaml", "dataclasses", "http.client", "argparse"}
