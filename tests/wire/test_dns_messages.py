import dns.message
from hypothesis import given
from hypothesis import strategies as st

from stockade.wire import dns_messages
from stockade.wire.dns_messages import Outcome, Question

QUERY = dns.message.make_query("api.example.com", "A", use_edns=True, id=7).to_wire()


@given(st.lists(st.tuples(st.integers(0, len(QUERY) - 1), st.integers(0, 255)), max_size=4), st.integers(0, len(QUERY)))
def test_a_damaged_query_is_answered_under_its_own_id_or_not_at_all(changes, length):
    data = bytearray(QUERY)
    for at, byte in changes:
        data[at] = byte

    for query in (bytes(data), bytes(data[:length])):
        question = dns_messages.parse(query)
        is_read = isinstance(question, Question)
        reply = dns_messages.answer(question, Outcome.FOUND) if is_read else dns_messages.format_error(query)
        assert reply is None or (reply[:2], reply[2] & 0x80) == (query[:2], 0x80)
