import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.errors import StockadeError, error_for
from stockade.model.secret import Secret
from stockade.model.text import is_name, printable


@given(st.text(st.characters()))
def test_any_text_becomes_one_printable_line(text):
    assert printable(text).isprintable()


def test_printable_keeps_letters_and_shows_escapes():
    assert printable("bücher\x1b[2J\u202e") == r"bücher\x1b[2J\u202e"


@pytest.mark.parametrize("text", ["", "..", "-a", "a/b", "a b", "a\n", "a" * 64])
def test_name_holds_nothing_that_needs_escaping(text):
    assert is_name("a_b-1.c")
    assert not is_name(text)


def test_secret_does_not_print():
    secret = Secret(b"real-value")

    assert "real-value" not in f"{secret} {secret!r} {[secret]}"


@pytest.mark.parametrize("kind", StockadeError.__subclasses__())
def test_error_keeps_its_kind_across_the_api(kind):
    assert type(error_for(kind.code, "message")) is kind
