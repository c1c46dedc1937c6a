import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.limits import PUSH_HEAD_BYTES
from stockade.model.push import Push
from stockade.wire.events import Broken
from stockade.wire.git_push import PushReader

OLD, NEW, NONE = "a" * 40, "b" * 40, "0" * 40
MAIN, WORK = f"{OLD} {NEW} refs/heads/main", f"{OLD} {NEW} refs/heads/work"
BEGIN, END = "-----BEGIN PGP SIGNATURE-----\n", "-----END PGP SIGNATURE-----\n"
CERTIFICATE = ("push-cert\0report-status", "certificate version 0.1\n", "pusher A <a@example.com> 1 +0000\n", "\n")


def packets(*lines):
    """None is a flush."""
    return b"".join(b"0000" if each is None else b"%04x%b" % (len(each.encode()) + 4, each.encode()) for each in lines)


def read(body, encoding=None, size=1 << 30):
    reader = PushReader(encoding)
    for at in range(0, len(body), size):
        if (result := reader.feed(body[at : at + size], False)) is not None:
            return result
    return reader.feed(b"", True)


@given(st.integers(1, 300), st.booleans())
def test_push_is_the_same_however_it_is_cut_or_compressed(size, is_compressed):
    lines = f"shallow {OLD}\n", f"{WORK}\0 report-status push-options", f"{OLD} {NONE} refs/tags/v1\n"
    body = packets(*lines, None, "ci.skip", None) + b"PACK..."

    push = read(gzip.compress(body), b"gzip", size) if is_compressed else read(body, None, size)

    assert push == Push(("refs/heads/work",), ("refs/tags/v1",), ("ci.skip",))


def test_signed_push_has_the_refs_of_its_certificate():
    body = packets(*CERTIFICATE, f"{WORK}\n", BEGIN, "\n", "iQEz+/==\n", END, "push-cert-end\n", None)

    assert read(body) == Push(("refs/heads/work",))


def test_probe_is_empty_only_if_nothing_follows():
    assert read(b"0000") == Push()
    assert isinstance(read(packets(None, MAIN, None), size=4), Broken)


@pytest.mark.parametrize(
    "body",
    [
        packets(WORK),
        packets(f"{WORK}\n{MAIN}", None),
        packets(WORK, f"{MAIN}\0push-options", None),
        packets(f"{OLD} {NEW} refs/heads/work/../main", None),
        packets(f"{OLD} {NEW} HEAD", None),
        packets(f"{OLD} {'0' * 64} refs/heads/work", None),
        packets(WORK) + b"0001" + packets(MAIN, None),
        packets(WORK, "", MAIN, None),
        packets(WORK, *CERTIFICATE, f"{MAIN}\n", BEGIN, END, "push-cert-end\n", None),
        packets(*CERTIFICATE, f"{WORK}\n", BEGIN, f"{MAIN}\n", BEGIN, END, "push-cert-end\n", None),
        packets(*CERTIFICATE[:2], f"pusher A\n\n{MAIN}\n", "\n", f"{WORK}\n", BEGIN, END, "push-cert-end\n", None),
        packets(*CERTIFICATE, f"{WORK}\n", BEGIN, END, "push-cert-end\n", MAIN, None),
        gzip.compress(packets(WORK, None)),
    ],
)
def test_what_a_server_might_read_otherwise_is_refused(body):
    assert isinstance(read(body), Broken)


def test_only_one_whole_gzip_member_is_read():
    assert isinstance(read(gzip.compress(packets(WORK)) + gzip.compress(packets(MAIN, None)), b"gzip"), Broken)
    assert isinstance(read(packets(WORK, None), b"br"), Broken)


def test_list_of_refs_is_bounded_and_the_pack_is_not():
    many = packets(*[WORK] * (PUSH_HEAD_BYTES // len(WORK)), None)

    assert read(many).too_large
    assert read(gzip.compress(many), b"gzip").too_large
    assert read(gzip.compress(packets(WORK, None) + bytes(PUSH_HEAD_BYTES * 9)), b"gzip") == Push(("refs/heads/work",))


@given(st.binary(max_size=60), st.sampled_from([None, b"gzip"]))
def test_any_bytes_get_a_verdict(tail, encoding):
    assert isinstance(read(packets(f"{WORK}\0push-options") + tail, encoding), Push | Broken)
