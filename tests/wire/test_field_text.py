from hypothesis import given
from hypothesis import strategies as st

from stockade.wire.field_text import trimmed


@given(st.lists(st.sampled_from(b" \t\x0ba!\xff"), max_size=4).map(bytes))
def test_trimmed_is_strip(value):
    assert trimmed(value) == value.strip(b" \t")
