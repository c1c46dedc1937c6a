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
# Not HTTPS and SVCB, which would steer clients to QUIC or to a hidden server name.
_LOOKED_UP = frozenset(map(dns.rdatatype.from_text, "SRV TXT MX CNAME NS CAA".split()))
_SMALLEST_DATAGRAM = 512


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
    other_type: dns.rdatatype.RdataType | None  # If it is one that the stub looks up.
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
    kind = asked.rdtype if asked.rdclass == dns.rdataclass.IN else dns.rdatatype.NONE
    name = asked.name.to_text(omit_final_dot=True)
    return Question(name, _VERSIONS.get(kind), kind if kind in _LOOKED_UP else None, query)


def answer(
    question: Question,
    outcome: Outcome,
    found: Sequence[IPv4Address | IPv6Address | dns.rdata.Rdata] = (),
    in_datagram: bool = True,
    ttl: int = limits.LOOKUP_CACHE_SECONDS,
) -> bytes:
    """An answer that is too long for its datagram tells the client to ask over TCP."""
    response = dns.message.make_response(question.query, recursion_available=True, pad=0)
    response.set_rcode(dns.rcode.Rcode(outcome))
    if found:
        asked = question.query.question[0]
        records = [
            each if isinstance(each, dns.rdata.Rdata) else dns.rdata.from_text(asked.rdclass, asked.rdtype, str(each))
            for each in found
        ]
        response.answer.append(dns.rrset.from_rdata_list(asked.name, ttl, records))
    room = min(max(question.query.payload, _SMALLEST_DATAGRAM), limits.DNS_QUERY_BYTES) if in_datagram else 65535
    return response.to_wire(max_size=room, prefer_truncation=True)


def format_error(data: bytes) -> bytes | None:
    """FORMERR for whatever has a query's header (RFC 1035 section 4.1.1)."""
    if len(data) < _HEADER_BYTES or data[2] & 0x80:
        return None
    return data[:2] + b"\x80\x81" + bytes(8)
