"""A policy or profile is read as it was written."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.client.profile import read_profile
from stockade.model.errors import InvalidInput
from stockade.text.document import read


@pytest.fixture
def profile(tmp_path):
    def parse(text):
        (file := tmp_path / "profile.yaml").write_text(text)
        return read_profile(str(file))

    return parse


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('"a\tb"', "a\tb"),
        ("'10\xa0km'", "10\xa0km"),
        ("it\u2019s \u201cdone\u201d", "it\u2019s \u201cdone\u201d"),
        ('"\u201cdone\u201d"', "\u201cdone\u201d"),
        ("|\n    all:\n    \tcc main.c", "all:\n\tcc main.c\n"),
    ],
)
def test_a_value_keeps_its_characters(profile, written, value):
    assert profile(f"env:\n  TEXT: {written}\n")["env"] == {"TEXT": value}


@given(st.text("ab \t\xa0\u2003\u3000\u2019\u201c\xab\"'\\#:\U0001f600"))
def test_any_quoted_text_comes_back_whole(text):
    assert read(json.dumps([text], ensure_ascii=False), "").items[0].exact == text


@pytest.mark.parametrize("written", ["\u201c.env\u201d", "[a,\xa0.env]", ".env\xa0# keys"])
def test_what_only_looks_like_a_quote_or_a_space_is_not_taken_for_a_name(profile, written):
    with pytest.raises(InvalidInput, match=r"profile.yaml:2: .*; type "):
        profile(f"memory: 1Gi\nhide: {written}\n")
