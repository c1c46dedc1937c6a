"""Parses DNS queries and builds their answers, for the proxy's DNS stub."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.rdata
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from stockade.model import limits
from stockade.wire.events import Broken

# Now, because a worker can import nothing once it has dropped root.
dns.rdata.load_all_types()  # type: ignore[no-untyped-call]

_HEADER_BYTES = 12
_VERSIONS = {dns.rdatatype.A: 4, dns.rdatatype.AAAA: 6}


class Outcome(IntEnum):
    """The DNS response codes that the stub uses."""

    FOUND = dns.rcode.NOERROR
    FAILED = dns.rcode.SERVFAIL
    NO_SUCH_NAME = dns.rcode.NXDOMAIN


@dataclass(frozen=True, slots=True)
class Question:
    """A parsed DNS query."""

    name: str
    ip_version: int | None  # None for every type but A and AAAA.
    query: dns.message.Message


def parse(data: bytes) -> Question | Broken:
    if len(data) > limits.DNS_QUERY_BYTES:
        return Broken(f"the DNS query is over {limits.DNS_QUERY_BYTES} bytes", True)
    try:
        query = dns.message.from_wire(data)
    except (dns.exception.DNSException, ValueError, NotImplementedError):
        return Broken("not a valid DNS query")
    if query.flags & dns.flags.QR or query.opcode() != dns.opcode.QUERY or len(query.question) != 1:
        return Broken("not a DNS query with one question")
    asked = query.question[0]
    version = _VERSIONS.get(asked.rdtype) if asked.rdclass == dns.rdataclass.IN else None
    return Question(asked.name.to_text(omit_final_dot=True), version, query)


def answer(question: Question, outcome: Outcome, addresses: Sequence[IPv4Address | IPv6Address] = ()) -> bytes:
    response = dns.message.make_response(question.query, recursion_available=True, pad=0)
    response.set_rcode(dns.rcode.Rcode(outcome))
    if addresses:
        asked = question.query.question[0]
        texts = [str(address) for address in addresses]
        ttl = limits.LOOKUP_CACHE_SECONDS
        response.answer.append(dns.rrset.from_text_list(asked.name, ttl, asked.rdclass, asked.rdtype, texts))
    return response.to_wire(max_size=65535)


def format_error(data: bytes) -> bytes | None:
    """FORMERR for whatever has a query's header (RFC 1035 section 4.1.1)."""
    if len(data) < _HEADER_BYTES or data[2] & 0x80:
        return None
    return data[:2] + b"\x80\x81" + bytes(8)
