"""The fast path for a conversation's usual objects leaves out only what `is_plain` would."""

from hypothesis import given
from hypothesis import strategies as st

from stockade.model.bodies import Api
from stockade.wire.inspect import provider_tools, strict_json
from stockade.wire.inspect.strict_json import Ambiguous, Effort

KEYS = st.sampled_from([*provider_tools.USUAL.keys]) | st.sampled_from("type content Type url source model".split())
VALUES = st.recursive(
    st.sampled_from([None, 1, "text", "message", "mcp", "https://example.com"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=3), max_size=3), st.sampled_from(Api))
def test_the_same_objects_are_judged_with_and_without_it(messages, api):
    def judged(*usual):
        try:
            found = strict_json.nodes({"messages": messages}, provider_tools.OPAQUE[api], Effort(), *usual)
            return [each for each in found if not provider_tools.is_plain(each)]
        except Ambiguous as error:
            return str(error)

    assert judged(provider_tools.USUAL) == judged()
