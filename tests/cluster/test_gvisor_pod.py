"""The boundary's tests in pods under gVisor's runtime class. `make test-cluster-gvisor` runs them."""

import socket

import pytest
from boundary import test_names
from boundary.conftest import box, placeholder, policy_file, session_box, token  # noqa: F401
from boundary.test_destination import *  # noqa: F403
from boundary.test_injection import *  # noqa: F403
from boundary.test_lockdown import *  # noqa: F403
from boundary.test_names import *  # noqa: F403
from cluster.test_pod import (  # noqa: F401
    test_no_connection_from_outside_reaches_the_agent,
    test_the_first_instruction_of_an_agent_meets_the_rules,
)

import lab

pytestmark = pytest.mark.slow

del test_udp_is_rejected_by_the_kernel_every_time  # noqa: F821 - gVisor has no REJECT.


@pytest.fixture(autouse=True)
def own_resolvers(monkeypatch):
    """The answer to a datagram for another address would have to be admitted from outside too."""
    monkeypatch.setattr(test_names, "RESOLVERS", ["", "@127.0.0.1", "@::1"])


def test_the_agent_runs_on_gvisors_kernel_with_an_interface_of_its_own(box):  # noqa: F811
    assert box.ok("uname -r").strip() == "4.4.0"  # What gVisor says on every host.
    assert "default via 10.244.0.1 dev eth0" in box.ok("ip route")


@pytest.mark.parametrize("address", [lab.ORIGIN_V4, lab.ORIGIN_V6])
def test_udp_is_dropped_and_a_lookup_at_another_resolver_stays_inside(box, internet, address):  # noqa: F811
    with internet.network.bind(address, 443, socket.SOCK_DGRAM) as origin:
        box.sh(f"bash -c 'echo quic >/dev/udp/{address}/443'; dig +tries=1 +time=1 @{address} secret.example.net")
        with pytest.raises(BlockingIOError):
            origin.recv(100, socket.MSG_DONTWAIT)
    assert internet.resolver.queries == []
    assert box.ok(f"dig +tcp +short @{address} api.example.com").split() == [lab.ORIGIN_V4]


def test_the_gateways_port_is_the_sidecars_alone(stockade, box):  # noqa: F811
    gateway = stockade.get("service", "stockade-gateway")["spec"]["clusterIP"]
    assert box.curl(f"-o /dev/null -w '%{{http_code}}' http://{gateway}:7443/").stdout == "403"
