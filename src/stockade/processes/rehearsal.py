"""Use, once and on made-up input, the libraries that import parts of themselves on first use.

A worker does this before it drops root, since Python itself may lie in a folder that only root can read.
"""

import ipaddress

import dns.message

from stockade.gateway.leaves import Leaves
from stockade.policy.hosts import Host
from stockade.server import authority
from stockade.wire import dns_messages


def rehearse() -> None:
    identity = authority.new_identity("rehearsal")
    Leaves(identity.ca_certificate, identity.ca_key).context_for(Host.parse("bücher.example"))
    for kind, address in (("A", "192.0.2.1"), ("AAAA", "2001:db8::1")):
        question = dns_messages.parse(dns.message.make_query("example.com", kind, use_edns=True).to_wire())
        assert isinstance(question, dns_messages.Question)
        dns_messages.answer(question, dns_messages.Outcome.FOUND, [ipaddress.ip_address(address)])
    for encoding in ("ascii", "latin-1", "utf-16", "unicode_escape", "punycode", "idna"):
        "a".encode(encoding)
