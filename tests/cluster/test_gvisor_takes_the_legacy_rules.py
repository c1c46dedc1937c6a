"""Debian 12's gVisor cannot run a pod, but its network stack can be given the rules. See `test_gvisor_pod.py`."""

import re
import subprocess

import pytest

from stockade.linux import legacy_ruleset, ruleset

pytestmark = pytest.mark.slow

PORTS = ruleset.Ports(tcp=4001, dns_tcp=4002, dns_udp=4003)
POD = ruleset.Pod(("198.18.5.5",), "198.18.5.6", 7443, sidecar_uid=1337)
AGENT = """
import os, socket, sys
tcp, gateway = socket.create_server(("127.0.0.1", 4001)), socket.create_server(("198.18.5.6", 7443))
dns, other = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
dns.bind(("127.0.0.1", 4003)), other.bind(("198.18.5.6", 443))
os.setuid(int(sys.argv[1]))
def arrives(at, kind, port):
    client = socket.socket(type=kind)
    client.bind(("198.18.5.5", 0))
    client.settimeout(1), at.settimeout(1)
    try:
        client.connect(("198.18.5.6", port)), client.send(b"x")
        return bool(at.accept() if kind == socket.SOCK_STREAM else at.recv(1))
    except OSError:
        return False
TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM
print(arrives(tcp, TCP, 7443), arrives(dns, UDP, 53), arrives(other, UDP, 443))
"""


def under_gvisor(tmp_path, rules, uid=1000):
    """The far address lies on the sandbox's own loopback, so that what the rules let through would arrive."""
    addresses = "for end in 5 6; do ip address add 198.18.5.$end/32 dev lo; done"
    return in_gvisor(tmp_path, rules, f'{addresses}; iptables-legacy-restore; /usr/bin/python3 -c "$0" {uid}')


def in_gvisor(tmp_path, rules, script):
    rules = re.sub(".*--tcp-flags.*\n", "", rules)  # This release lacks the match, and loopback does not need it.
    runsc = ["runsc", "--root", tmp_path, "--network=none", "--net-raw", "--ignore-cgroups", "do"]
    done = subprocess.run([*runsc, "sh", "-ec", script, AGENT], input=rules, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_tcp_and_dns_are_captured_and_other_udp_is_dropped(tmp_path):
    [family] = ruleset.families(PORTS, None, POD)
    rules = legacy_ruleset.render(family, can_reject=False)
    assert under_gvisor(tmp_path, rules) == ["True", "True", "False"]
    assert under_gvisor(tmp_path, rules, POD.sidecar_uid)[0] == "False"
    assert under_gvisor(tmp_path, "") == ["False", "False", "True"]


def test_the_rules_for_ipv6_load(tmp_path):
    rules = legacy_ruleset.render(ruleset.families(PORTS, PORTS, POD)[1], can_reject=False)
    assert "REDIRECT" in in_gvisor(tmp_path, rules, "ip6tables-legacy-restore; ip6tables-legacy-save -t nat")
