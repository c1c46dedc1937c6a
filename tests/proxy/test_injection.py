import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.secret import Secret
from stockade.policy.grant import Credential, Value
from stockade.proxy.filters.placeholders import PlaceholderSigner
from stockade.proxy.http.filter_protocols import Outgoing
from stockade.server.credentials import placeholders, values
from stockade.wire.events import Request
from stockade.wire.scrub.encodings import SecretEncodings

STAND_IN, REAL = b"stand-in-0123456789", b"real-value"
CREDENTIAL = Credential("key", STAND_IN, Value(Secret(REAL)), (), False, query=frozenset({"key"}))

extras = st.binary(max_size=3).filter(lambda extra: not set(extra) & set(b" :"))


@given(extras, extras)
def test_only_a_whole_token_or_basic_field_is_swapped(before, after):
    token = before + STAND_IN + after
    fields = [token, b"Bearer " + token, b"Basic " + base64.b64encode(b"me:" + token)]

    for value in fields:
        request = Request("GET", None, "/", None, [(b"Authorization", value), (b"X-Other", STAND_IN)])
        signer = PlaceholderSigner.for_request(request, [CREDENTIAL], SecretEncodings(()))
        assert (signer is not None) == (token == STAND_IN)
        if signer:
            sent = signer.sign(Outgoing(request, signer.secrets), "a.test", None).request.headers
            assert (sent[0] != request.headers[0], sent[1]) == (True, (b"X-Other", STAND_IN))


@given(st.sampled_from(["", "ghp_", "sk-ant-api03-", "xoxb-"]), st.text("abcXYZ019-_", min_size=16, max_size=200))
def test_a_placeholder_has_its_values_prefix_and_length(prefix, rest):
    placeholder = placeholders.like(Value(Secret((prefix + rest).encode())))

    assert (placeholder.startswith(prefix), len(placeholder), rest in placeholder) == (True, len(prefix + rest), False)


@pytest.mark.parametrize(
    "text",
    [
        "KEYID:se/cr+et:sess=ion\n",
        "KEYID\r\nse/cr+et\r\nsess=ion\r\n",
        '{"Version": 1, "AccessKeyId": "KEYID", "SecretAccessKey": "se/cr+et", "SessionToken": "sess=ion"}',
        '{"Credentials": {"AccessKeyId": "KEYID", "SecretAccessKey": "se/cr+et", "SessionToken": "sess=ion"}}',
        "export AWS_ACCESS_KEY_ID=KEYID\nexport AWS_SECRET_ACCESS_KEY='se/cr+et'\nexport AWS_SESSION_TOKEN=sess=ion",
        "[default]\naws_access_key_id = KEYID\naws_secret_access_key = se/cr+et\naws_session_token = sess=ion\n",
    ],
)
def test_aws_keys_are_read_in_the_forms_that_aws_hands_out(text):
    keys = values.parse_aws(text, "the value")

    assert [each.reveal() for each in (keys.aws_key_id, keys.secret, keys.aws_session)] == [
        b"KEYID",
        b"se/cr+et",
        b"sess=ion",
    ]
