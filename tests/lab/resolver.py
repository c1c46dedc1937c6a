"""A DNS server that logs its queries."""

import contextlib
import socket
import threading

import dns.exception
import dns.message
import dns.query
import dns.rcode
import dns.rdatatype
import dns.rrset

from lab.listener import Listener, spawn
from lab.network import ORIGIN_V4, ORIGIN_V6, RESOLVER_V4

ZONES = (".example.com", ".example.org", ".example.net")
SPECIAL = {
    "v6.example.com": [ORIGIN_V6],
    "dual.example.com": [ORIGIN_V4, ORIGIN_V6],
    "missing.example.com": [],
}
TTL = 0  # So that no cache carries an answer from one test into the next.


class Resolver:
    def __init__(self, network):
        self.queries = []  # (name, type), such as ("api.example.com", "AAAA")
        self.quiet_zones = {}  # By suffix, the address of each name. These are not logged, and outlast `clear`.
        self.records = {}  # By (name, type), the texts of records other than addresses.
        self._sequences = {}
        self._lock = threading.Lock()
        self._tcp = Listener(network.bind(RESOLVER_V4, 53), self._serve_tcp)
        self._udp = network.bind(RESOLVER_V4, 53, socket.SOCK_DGRAM)
        self._thread = spawn(self._serve_udp)

    @property
    def names(self):
        return {name for name, _ in self.queries}

    def set(self, name, *addresses):
        """With no address, the name does not exist."""
        self.sequence(name, addresses)

    def sequence(self, name, *answers):
        """The nth query of each type is answered from the nth list of addresses; the last list stays."""
        self._sequences[name] = {"A": list(answers), "AAAA": list(answers), "other": [answers[0]]}

    def clear(self):
        self.queries.clear()
        self.records.clear()
        self._sequences.clear()

    def close(self):
        self._tcp.close()
        with contextlib.suppress(OSError):  # Reports "not connected", but wakes `recvfrom`.
            self._udp.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._udp.close()

    def _addresses(self, name, kind):
        if sequences := self._sequences.get(name):
            answers = sequences.get(kind, sequences["other"])
            return answers.pop(0) if len(answers) > 1 else answers[0]
        return SPECIAL.get(name, [ORIGIN_V4] if f".{name}".endswith(ZONES) else [])

    def _answer(self, query):
        reply = dns.message.make_response(query, recursion_available=True)
        for question in query.question:
            name = question.name.to_text(omit_final_dot=True).lower()
            kind = dns.rdatatype.to_text(question.rdtype)
            with self._lock:
                addresses = [address for zone, address in self.quiet_zones.items() if name.endswith(zone)]
                if not addresses:
                    self.queries.append((name, kind))
                    addresses = self._addresses(name, kind)
            if not addresses:
                reply.set_rcode(dns.rcode.NXDOMAIN)
            matching = [each for each in addresses if kind == ("AAAA" if ":" in each else "A")]
            if matching := matching or self.records.get((name, kind)):
                reply.answer.append(dns.rrset.from_text_list(question.name, TTL, "IN", kind, matching))
        return reply

    def _serve_udp(self):
        while True:
            data, peer = self._udp.recvfrom(65535)
            if peer is None:
                return
            with contextlib.suppress(dns.exception.DNSException):
                query = dns.message.from_wire(data)
                limit = max(query.payload, 512)
                reply = self._answer(query).to_wire(max_size=limit, prefer_truncation=True, want_shuffle=False)
                self._udp.sendto(reply, peer)

    def _serve_tcp(self, connection):
        with contextlib.suppress(dns.exception.DNSException):
            while True:
                query, _ = dns.query.receive_tcp(connection)
                dns.query.send_tcp(connection, self._answer(query).to_wire(max_size=65535, want_shuffle=False))
