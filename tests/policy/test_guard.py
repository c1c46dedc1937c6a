from ipaddress import IPv6Address, ip_address

import pytest

from stockade.policy.guard import refusal

OWN = {ip_address("192.168.7.7"), ip_address("2001:db8::7")}


def spellings(text):
    address = ip_address(text)
    if address.version == 6:
        return [address, ip_address(f"{text}%eth0")]
    prefixes = ("::", "::ffff:", "::ffff:0:", "64:ff9b::", "64:ff9b:1::")
    packed = address.packed
    return [
        address,
        *(ip_address(prefix + text) for prefix in prefixes),
        IPv6Address(b"\x20\x02" + packed + bytes(10)),
        IPv6Address(b"\x20\x01\0\0\xc6\x12\0\x01" + bytes(4) + bytes(255 - byte for byte in packed)),
        IPv6Address(b"\0\x64\xff\x9b\0\x01" + packed[:2] + b"\0" + packed[2:] + bytes(5)),
    ]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("127.0.0.1", "a loopback address"),
        ("::1", "a loopback address"),
        ("0.0.0.0", "an unspecified address"),
        ("::", "an unspecified address"),
        ("169.254.169.254", "a link-local address"),
        ("fe80::1", "a link-local address"),
        ("224.0.0.1", "a multicast address"),
        ("ff02::1", "a multicast address"),
        ("255.255.255.255", "the broadcast address"),
        ("100.100.100.200", "a cloud metadata address"),
        ("168.63.129.16", "a cloud metadata address"),
        ("192.0.0.192", "a cloud metadata address"),
        ("fd00:ec2::254", "a cloud metadata address"),
        ("fd20:ce::254", "a cloud metadata address"),
        ("192.168.7.7", "an address of the platform's own host"),
        ("2001:db8::7", "an address of the platform's own host"),
    ],
)
def test_a_guarded_address_is_refused_in_every_wrapping(text, phrase):
    assert {refusal(address, OWN) for address in spellings(text)} == {phrase}


def test_all_of_this_network_is_refused():
    assert refusal(ip_address("0.1.2.3"), OWN) == "an unspecified address"


@pytest.mark.parametrize(
    "text", ["198.18.0.1", "10.0.0.1", "172.16.0.1", "192.168.7.8", "100.64.0.1", "2001:db8::1", "fd12::1"]
)
def test_other_addresses_are_reachable_in_every_wrapping(text):
    assert {refusal(address, OWN) for address in spellings(text)} == {None}
