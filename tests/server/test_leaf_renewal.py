"""A sandbox may live longer than a leaf certificate."""

import contextlib
import ssl
import time

from stockade.model import limits
from stockade.policy.hosts import Host
from stockade.policy.identity import new_identity
from stockade.proxy.http.certificates import LeafCertificates


def verifies_now(context, ca_certificate):
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    trusting = ssl.create_default_context(cadata=ca_certificate)
    client = trusting.wrap_bio(to_client, to_server, server_hostname="www.example.com")
    server = context.wrap_bio(to_server, to_client, server_side=True)
    with contextlib.suppress(ssl.SSLCertVerificationError):
        for side in (client, server, client):
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
    return client.version() is not None


def test_leaf_that_has_expired_is_replaced(monkeypatch):
    identity, host = new_identity("id"), Host.parse("www.example.com")
    leaves = LeafCertificates(identity.ca_certificate, identity.ca_key)
    long_ago = time.time() - 2 * limits.LEAF_SECONDS
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: long_ago)
        old = leaves.context_for(host)

    assert not verifies_now(old, identity.ca_certificate)
    assert verifies_now(leaves.context_for(host), identity.ca_certificate)
