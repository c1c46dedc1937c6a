"""Every resolved address passes the guard, on both transports (invariant 4)."""

import socket

import pytest

import lab

ZONES = pytest.mark.parametrize("zone", ["example.com", "direct.example.com"], ids=["upstream", "direct"])
FORBIDDEN = {
    "loopback": ["127.0.0.1"],
    "loopback6": ["::1"],
    "unspecified": ["0.0.0.0"],
    "link-local": [lab.LINK_LOCAL_MOCK],
    "mapped": [f"::ffff:{lab.LINK_LOCAL_MOCK}"],
    "own": [lab.HOST_V4],
    "own6": [lab.HOST_V6],
    "mixed": [lab.ORIGIN_V4, lab.LINK_LOCAL_MOCK],
}


def fetch_without_a_lookup(name, port=8080):
    """So that the guard at the dial is tested, and not the stub's."""
    return f"curl -sS --max-time 10 --connect-to ::{lab.OTHER_V4}: http://{name}:{port}/"


@ZONES
def test_name_with_a_forbidden_address_is_never_dialled(box, internet, zone):
    names = {f"{label}.{zone}": addresses for label, addresses in FORBIDDEN.items()}
    for name, addresses in names.items():
        internet.resolver.set(name, *addresses)

    with socket.create_server(("::", 8080), family=socket.AF_INET6, dualstack_ipv6=True) as on_the_host:
        box.sh("; ".join(map(fetch_without_a_lookup, names)))
        on_the_host.setblocking(False)
        with pytest.raises(BlockingIOError):
            on_the_host.accept()

    assert internet.connections == []
    assert box.denials() == {("address-guard", name) for name in names}


@ZONES
def test_dial_goes_to_the_checked_address_when_the_name_changes(box, internet, zone):
    name = f"rebinding.{zone}"
    internet.resolver.sequence(name, [lab.ORIGIN_V4], [lab.LINK_LOCAL_MOCK])

    assert box.ok(fetch_without_a_lookup(name)) == "ok\n"
    assert internet.connections == [(lab.ORIGIN_V4, 8080)]


def test_lookup_does_not_reveal_a_forbidden_address(box, internet):
    internet.resolver.set("inner.example.com", lab.HOST_V4)

    assert "status: NXDOMAIN" in box.ok("dig inner.example.com")
    assert box.denials() == {("address-guard", "inner.example.com")}


def test_no_rule_lifts_the_guard(box, internet):
    result = box.curl(f"-i http://{lab.LINK_LOCAL_MOCK}/")

    assert "stockade-reason: address-guard" in result.stdout.lower()
    assert internet.connections == []


@ZONES
def test_denied_address_is_denied_behind_an_allowed_name(box, internet, zone):
    internet.resolver.set(f"spare.{zone}", lab.SPARE_V4)
    internet.listen(8080, lambda sock: None, lab.SPARE_V4)

    box.sh(fetch_without_a_lookup(f"spare.{zone}"))

    assert internet.connections == []
    assert box.denials() == {("rule", f"spare.{zone}")}
