"""Triggers the lazy imports of the proxy's libraries, by using each once on made-up input.

A worker does this before it drops root, since Python itself may lie in a folder that only root can read.
"""

import contextlib
import ipaddress

import dns.message

from stockade.model.secret import Secret
from stockade.policy.grant import Value
from stockade.policy.hosts import Host
from stockade.policy.identity import new_identity
from stockade.proxy.filters import aws
from stockade.proxy.http.certificates import LeafCertificates
from stockade.wire import dns_messages
from stockade.wire.events import Request
from stockade.wire.inspect import graphql_requests
from stockade.wire.inspect.strict_json import Ambiguous, Effort


def preload_imports() -> None:
    identity = new_identity("preload")
    LeafCertificates(identity.ca_certificate, identity.ca_key).context_for(Host.parse("bücher.example"))
    for kind, address in (("A", "192.0.2.1"), ("AAAA", "2001:db8::1")):
        question = dns_messages.parse(dns.message.make_query("example.com", kind, use_edns=True).to_wire())
        assert isinstance(question, dns_messages.Question)
        dns_messages.answer(question, dns_messages.Outcome.FOUND, [ipaddress.ip_address(address)])
    keys = Value(Secret(b"secret"), aws_key_id=Secret(b"id"), aws_session=Secret(b"session"))
    for service in (b"s3", b"sts"):
        claim = aws.Claim(b"id", b"region", service, b"host;accept", b"0")
        aws.sign(Request("GET", None, "/", "a=b", [(b"Accept", b"*/*")]), "example.com", claim, keys, "")
    head = Request("POST", None, "/", None, [(b"content-type", b"application/json")])
    for body in (rb'{"query": "{a(b: \"\u00e9\")}"}', b'{"query": "{"}', b"[\xff"):
        with contextlib.suppress(Ambiguous):
            graphql_requests.read(head, body, Effort())
    for encoding in ("ascii", "latin-1", "utf-16", "unicode_escape", "punycode", "idna"):
        "a".encode(encoding)
