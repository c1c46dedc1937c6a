"""The order in which the scrubber passes on a response's parts."""

from unittest.mock import Mock, call
from weakref import WeakSet

from stockade.proxy.filters.scrubber import ScrubbingStream
from stockade.wire.events import Request, Response
from stockade.wire.scrub.encodings import SecretEncodings, spellings


def test_an_interim_response_that_names_a_length_is_not_held_for_a_body():
    secrets, listener = SecretEncodings(spellings(b"a-real-value", b"a-placeholder")), Mock()
    stream = ScrubbingStream(Mock(), secrets, WeakSet())
    stream.send_request(Request("GET", "example.com", "/", None, []), "example.com", listener)

    stream.response_head(hint := Response(103, b"", [], 5, is_whole=True))
    stream.response_head(final := Response(204, b"", []))
    stream.response_end([])

    assert listener.mock_calls == [call.response_head(hint), call.response_head(final), call.response_end([])]
