import time

from stockade.gateway.leaves import Leaves
from stockade.model import limits
from stockade.policy.hosts import Host
from stockade.server import authority


def test_a_leaf_is_reused_and_then_replaced_well_before_it_expires(monkeypatch):
    identity, host, now = authority.new_identity("test"), Host.parse("api.example.com"), time.time()
    leaves = Leaves(identity.ca_certificate, identity.ca_key)
    first = leaves.context_for(host)

    monkeypatch.setattr(time, "time", lambda: now + limits.LEAF_SECONDS * 0.4)
    assert leaves.context_for(host) is first
    monkeypatch.setattr(time, "time", lambda: now + limits.LEAF_SECONDS * 0.6)
    assert leaves.context_for(host) is not first
