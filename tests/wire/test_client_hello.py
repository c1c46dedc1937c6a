import contextlib
import ssl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model import limits
from stockade.wire import client_hello
from stockade.wire.client_hello import ClientHello
from stockade.wire.events import Broken
from stockade.wire.opening import classify

CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
CONTEXT.check_hostname = False

names = st.none() | st.from_regex(r"[a-z]{1,20}(\.[a-z]{1,20}){0,3}", fullmatch=True)


def from_openssl(name):
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        CONTEXT.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def in_records(message, size):
    pieces = [message[at : at + size] for at in range(0, len(message), size)]
    return b"".join(b"\x16\x03\x01" + len(piece).to_bytes(2) + piece for piece in pieces)


def built(*extensions):
    listed = b"".join(kind.to_bytes(2) + len(body).to_bytes(2) + body for kind, body in extensions)
    body = b"\x03\x03" + bytes(32) + b"\0" + b"\0\x02\x13\x01" + b"\x01\0" + len(listed).to_bytes(2) + listed
    return in_records(b"\x01" + len(body).to_bytes(3) + body, 1 << 14)


def server_names(*texts):
    entries = b"".join(b"\0" + len(text).to_bytes(2) + text for text in texts)
    return 0, len(entries).to_bytes(2) + entries


@given(names, st.integers(32, 2000))
def test_the_name_is_found_once_the_last_byte_is_there_however_the_records_are_cut(name, record_size):
    data = in_records(from_openssl(name)[5:], record_size)

    assert {classify(data[:end]) for end in range(len(data))} == {None}
    assert classify(data) == classify(data + b"more") == ClientHello(name)


@given(st.lists(st.tuples(st.integers(0, 130), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_hello_gets_one_answer_that_no_later_byte_changes(changes):
    data = bytearray(built((10, b"\0\x02\0\x1d"), server_names(b"api.example.com"), (21, bytes(60))))
    for at, byte in changes:
        data[at] = byte

    answers = [client_hello.parse(bytes(data[:end])) for end in range(len(data) + 1)]

    decided = [each for each in answers if each is not None]
    assert answers[len(answers) - len(decided) :] == decided[:1] * len(decided)


@pytest.mark.parametrize(
    "extensions", [[server_names(b"a.example.com", b"b.example.com")], [server_names(b"a.example.com")] * 2]
)
def test_two_names_are_refused(extensions):
    assert client_hello.parse(built(server_names(b"a.example.com"))) == ClientHello("a.example.com")
    assert isinstance(client_hello.parse(built(*extensions)), Broken)


def test_the_size_is_bounded():
    assert client_hello.parse(built((21, bytes(limits.CLIENT_HELLO_BYTES - 100)))) == ClientHello(None)
    assert client_hello.parse(built((21, bytes(limits.CLIENT_HELLO_BYTES)))).too_large
