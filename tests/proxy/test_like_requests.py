"""A request that gets the permit of the one before it leaves exactly as if it were the first on its connection."""

import base64
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from stockade.model.secret import Secret
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Credential, Value
from stockade.policy.hosts import Host, Target
from stockade.policy.loader import load
from stockade.policy.patterns import HostPattern
from stockade.proxy.egress.failures import Refused
from stockade.proxy.filters.chain import SandboxFilters
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.known_secrets import KnownSecrets
from stockade.proxy.http.origins import PoolKey
from stockade.proxy.http.route import Route
from stockade.wire.events import Request

HOSTS, VALUE = (HostPattern.parse("a.test"),), Value(Secret(b"real-value"), aws_key_id=Secret(b"REALID"))
CREDENTIALS = [
    Credential("key", b"stand-in", VALUE, HOSTS, False, query=frozenset({"key"})),
    Credential("own", b"own-stand-in", VALUE, HOSTS, False, headers=frozenset({b"x_own"})),
    Credential("aws", b"aws-stand-in", VALUE, HOSTS, False, aws_key_id=b"KEYID"),
]
SECRETS = KnownSecrets(CREDENTIALS)
POLICY = EffectivePolicy(load("rules: [{allow: a.test, http: [deny: 'DELETE /**', allow: '* /**']}]", "p").policy)
SIGNED = b"AWS4-HMAC-SHA256 Credential=KEYID/20260101/r/s/aws4_request, SignedHeaders=host, Signature=" + b"0" * 64
KEYS = [b"stand-in", b"own-stand-in", b"Bearer stand-in", b"Bearer foreign", b"Basic " + base64.b64encode(b":stand-in")]
VALUES = {
    b"Authorization": [*KEYS, SIGNED, b"NTLM abc"],
    b"X-Api-Key": KEYS,
    b"X_Api_Key": KEYS,
    b"X_Own": KEYS,
    b"X-Request-Id": [b"1", b"2", b"stand-in"],
    b"Accept-Encoding": [b"gzip", b"br, deflate"],
    b"Grpc-Accept-Encoding": [b"gzip", b"snappy"],
    b"Range": [b"bytes=0-1", b"bytes=2-3"],
    b"Sec-WebSocket-Extensions": [b"a", b"b"],
    b"Sec-WebSocket-Protocol": [b"chat", b"api-key.stand-in", b"api-key.foreign"],
    b"X-Amz-Content-Sha256": [b"UNSIGNED-PAYLOAD", b"STREAMING-AWS4", b""],
    b"X-HTTP-Method": [b"GET", b"DELETE"],
}
PARTS = {
    "method": ["GET", "POST", "TRACE"],
    "path": ["/a", "/b"],
    "query": [None, "key=stand-in", "api_key=foreign", "sig=" + "a" * 16],
    "length": [None, 0, 5],
    "streamed": [False, True],
    "upgrade": [None, b"websocket", b"other"],
}


def new_route():
    sandbox = SandboxContext(
        mock.Mock(policy=POLICY), None, None, None, SandboxFilters().for_host, CREDENTIALS, SECRETS
    )
    return Route(sandbox, PoolKey(Target(Host.parse("a.test"), 443), True))


def outcome(route, request):
    try:
        filters = route.judge(request).filters
    except Refused as refused:
        return refused.decision
    sent, _ = filters.apply(request, "a.test", None, mock.Mock())
    timeless = [each for each in sent.headers if b"REALID" not in each[1] and each[0] != b"X-Amz-Date"]
    return sent.path, sent.query, timeless, filters.credential_names, filters.needs_body


def request_with(headers, **parts):
    return Request(authority="a.test", headers=headers, **{name: each[0] for name, each in PARTS.items()} | parts)


def assert_same_as_when_first(earlier, request):
    outcome(used := new_route(), earlier)
    assert outcome(used, request) == outcome(fresh := new_route(), request)
    assert used.pool_key.login or not fresh.pool_key.login


def test_after_a_request_that_differs_in_one_value():
    for login in (b"Bearer stand-in", SIGNED):
        for name, values in VALUES.items():
            others = [(b"Sec-WebSocket-Extensions", b"a"), (b"Authorization", login)] * (name != b"Authorization")
            for value in values[1:]:
                first, second = (request_with([*others, (name, each)]) for each in (values[0], value))
                assert_same_as_when_first(first, second)
                assert_same_as_when_first(second, first)


@given(st.data(), st.lists(st.sampled_from(list(VALUES)), max_size=4))
def test_after_any_request(data, names):
    headers = [(name, data.draw(st.sampled_from(VALUES[name]))) for name in names]
    parts = {name: data.draw(st.sampled_from(each)) for name, each in PARTS.items()}
    earlier = request_with(headers, **parts)

    for name, choices in PARTS.items():
        assert_same_as_when_first(earlier, request_with(headers, **parts | {name: data.draw(st.sampled_from(choices))}))
    assert_same_as_when_first(earlier, request_with(data.draw(st.permutations(headers)), **parts))


def test_a_presigned_request_with_a_body_does_not_pass_behind_one_without():
    route, query = new_route(), "sig=" + "a" * 16

    assert outcome(route, request_with([], query=query))[1] == query
    assert outcome(route, request_with([], query=query, length=5)).reason == "foreign-credential"


def test_another_path_and_request_id_get_the_same_permit():
    route = new_route()
    first, second = (
        route.judge(request_with([(b"Authorization", b"Bearer stand-in"), (b"X-Request-Id", each.encode())], path=each))
        for each in ("/1", "/2")
    )

    assert first is second
