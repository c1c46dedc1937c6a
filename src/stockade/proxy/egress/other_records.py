"""Looks up the DNS records that `getaddrinfo` cannot, such as SRV and TXT, at the host's name servers."""

import socket

import dns.exception
import dns.name
import dns.rdata
import dns.rdatatype
import dns.resolver

from stockade.model import limits

_RECORD_HEAD_BYTES = 12

Records = tuple[dns.rdata.Rdata, ...]


def look_up(name: str, kind: dns.rdatatype.RdataType) -> Records:
    """Blocks, and fails as `getaddrinfo` does. No search domain is tried."""
    try:
        answer = dns.resolver.Resolver().resolve(dns.name.from_text(name), kind, raise_on_no_answer=False)
    except dns.resolver.NXDOMAIN:
        raise socket.gaierror(socket.EAI_NONAME, "no such name") from None
    except (dns.exception.DNSException, ValueError):
        raise socket.gaierror(socket.EAI_AGAIN, "no name server gave an answer") from None
    records = tuple(answer.rrset or ())
    if sum(len(each.to_digestable()) + _RECORD_HEAD_BYTES for each in records) > limits.DNS_ANSWER_BYTES:
        raise socket.gaierror(socket.EAI_FAIL, f"its records are over {limits.DNS_ANSWER_BYTES} bytes")
    return records
