"""A body has one reading, or is refused."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model import limits
from stockade.wire.inspect import strict_json
from stockade.wire.inspect.strict_json import Ambiguous, Effort, TakesLong, TooLarge
from stockade.wire.scrub.compression import zstd

KEYS = st.from_regex(r"[a-z]{1,6}(_[a-z]{1,4})?", fullmatch=True)
SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=8)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abcd"), inner), max_leaves=8
)
WRAPPERS = st.lists(st.sampled_from(["[%s]", '{"x": %s}', "[1, %s, {}]"]), max_size=4)


def read(arguments, opaque=()):
    body = strict_json.body_of(*arguments)
    list(strict_json.nodes(body, opaque, Effort()))
    return body


def nested(text, wrappers):
    for each in wrappers:
        text = each % text
    return text.encode()


@given(VALUES, st.booleans(), st.sampled_from([None, 1]))
def test_ordinary_json_is_read_as_python_reads_it(post, value, is_ascii, indent):
    assert read(post(json.dumps(value, ensure_ascii=is_ascii, indent=indent).encode())) == value


@given(KEYS, st.data(), WRAPPERS)
def test_two_keys_that_a_server_may_take_for_one_are_refused_at_any_depth(post, key, data, wrappers):
    escaped = f"\\u{ord(key[0]):04x}{key[1:]}"
    spellings = [key, escaped, key.upper(), key.title(), f"_{key}", f"{key} ", f"{key}\\u0000", f"{key}\\ud800"]
    twin = data.draw(st.sampled_from(spellings))
    with pytest.raises(Ambiguous):
        read(post(nested(f'{{"{key}": 1, "{twin}": 2}}', wrappers)))
    assert read(post(nested(f'{{"{key}": 1, "{key}2": 2}}', wrappers)))


@pytest.mark.parametrize("key", ["tool\u017f", "\u212aey", "\uff54ools"])
def test_a_key_that_unicode_folds_into_another_is_refused(post, key):
    with pytest.raises(Ambiguous, match="not plain ASCII"):
        read(post({key: 1}))


def test_the_agents_own_data_may_have_any_keys_but_none_twice(post):
    assert read(post({"input": {"a": 1, "A": 2, "ä": 3}}), opaque=["input"])
    with pytest.raises(Ambiguous):
        read(post(b'{"input": {"a": 1, "a": 2}}'), opaque=["input"])


@given(VALUES, st.sampled_from([b"{}", b"\n[]", b",", b"\0", b"//", b" x", b"}"]))
def test_trailing_data_is_refused(post, value, rest):
    with pytest.raises(Ambiguous):
        read(post(json.dumps([value]).encode() + rest))


@pytest.mark.parametrize(
    "body",
    [
        *(b"\xef\xbb\xbf{}", b'{"a": NaN}', b'{"a": 1,}', b"{'a': 1}", b'{"a": "\xff"}', b'{"a": "\n"}', b""),
        *("{}".encode(each) for each in ("utf-16", "utf-16-le", "utf-32")),
        pytest.param(b"[" * 5000 + b"]" * 5000, id="deep"),
    ],
)
def test_what_only_a_lax_parser_takes_is_refused(post, body):
    with pytest.raises(Ambiguous):
        read(post(body))


def test_a_text_that_javascript_cut_in_a_pair_passes(post):
    assert read(post(rb'["\ud83d", "\\ud83d", "\ud83d\ude00"]')) == ["\ufffd", "\\ud83d", "\U0001f600"]


@pytest.mark.parametrize(
    ("kind", "passes"),
    [
        ("application/json; charset=UTF-8", True),
        ("Application/JSON", True),
        ("application/json; charset=utf-7", False),
        ("application/json; charset=utf-8; charset=utf-16", False),
        ("application/json, application/x-www-form-urlencoded", False),
        ("application/x-www-form-urlencoded", False),
        ("", False),
    ],
)
def test_only_json_in_utf_8_is_read(post, kind, passes):
    if passes:
        assert read(post([1], content_type=kind)) == [1]
    else:
        with pytest.raises(Ambiguous, match="Content-Type"):
            read(post([1], content_type=kind))


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_body_is_one_whole_stream_within_the_bound(post, coding, compress):
    assert read(post(compress(b"[1]"), content_encoding=coding)) == [1]
    for body in (compress(b"[1") + compress(b"]"), compress(b"[1]") + b" ", compress(b"[1]")[:-2], b"[1]"):
        with pytest.raises(Ambiguous):
            read(post(body, content_encoding=coding))
    with pytest.raises(TooLarge):
        read(post(compress(b" " * limits.INSPECTED_BYTES + b"1", 1), content_encoding=coding))


@pytest.mark.parametrize("coding", ["br", "deflate", "gzip, gzip"])
def test_other_codings_are_refused(post, coding):
    with pytest.raises(Ambiguous, match="uncompressed"):
        read(post(gzip.compress(b"1"), content_encoding=coding))


@pytest.mark.parametrize("name", [b"Content_Type", b"content_encoding", b"Mcp_Name"])
def test_a_header_that_a_server_may_take_for_a_judged_one_is_refused(post, name):
    arguments = post({})
    arguments[0].headers.append((name, b"other"))
    with pytest.raises(Ambiguous, match="remove it"):
        read(arguments)


def test_memory_and_the_event_loops_time_are_bounded(post):
    with pytest.raises(TooLarge):
        read(post(b"[" + b"0," * limits.INSPECTED_VALUES + b"0]"))
    with pytest.raises(TakesLong):
        list(strict_json.nodes([{}] * limits.READ_AT_ONCE_STEPS, (), Effort(limits.READ_AT_ONCE_STEPS)))
    with pytest.raises(TakesLong):
        strict_json.body_of(*post(gzip.compress(b"1"), content_encoding="gzip")[:2], Effort(limits.READ_AT_ONCE_STEPS))
