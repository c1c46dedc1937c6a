import socket
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.errors import InvalidInput
from stockade.policy.hosts import Host, Target, parse_authority


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("API.Example.COM.", "api.example.com"),
        ("_acme.my_host.example.com", "_acme.my_host.example.com"),
        ("Bücher.example.com", "xn--bcher-kva.example.com"),
        ("_a.bücher\u3002example.com", "_a.xn--bcher-kva.example.com"),
        ("10.1.example.com", "10.1.example.com"),
        ("a" * 63 + ".example.com", "a" * 63 + ".example.com"),
        ("10.0.0.1", "10.0.0.1"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
        ("[::ffff:a00:1]", "10.0.0.1"),
    ],
)
def test_spellings_of_one_host_are_one_value(text, canonical):
    assert str(Host.parse(text)) == canonical
    assert {Host.parse(text)} == {Host.parse(canonical)}


@pytest.mark.parametrize(
    "text",
    [
        *("10.1", "0x7f.1", "2130706433", "010.0.0.1", "0x7f000001", "10.0.0.1.", "10.0.0.256"),
        *("\uff11\uff10.0.0.1", "2001:db8::1%eth0", "[10.0.0.1]", "[2001:db8::1", "example.com:443"),
        *("", ".", "a..example.com", "example.com..", "*.example.com", "a b.example.com"),
        *("example.com\n", "a\0.example.com", "a\uff0fb.example.com", "\ud800.example.com"),
        *("a" * 64 + ".example.com", "a." * 126 + "com"),
    ],
)
def test_text_that_could_be_misread_is_not_a_host(text):
    with pytest.raises(InvalidInput):
        Host.parse(text)


def test_a_host_is_made_only_by_parsing():
    assert Host.of(ip_address("::ffff:10.0.0.1")).address == ip_address("10.0.0.1")
    assert Host.parse("example.com").address is None
    with pytest.raises(TypeError):
        Host("Example.com", None)


def test_hostile_text_is_escaped_and_cut_in_messages():
    with pytest.raises(InvalidInput) as caught:
        Host.parse("\x1b[2J\n" + "a" * 100_000)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("Example.com", "example.com", None),
        ("example.com.:65535", "example.com", 65535),
        ("[2001:db8::1]", "2001:db8::1", None),
        ("[2001:db8::1]:8443", "2001:db8::1", 8443),
    ],
)
def test_an_authority_gives_its_host_and_port(text, host, port):
    assert parse_authority(text) == (Host.parse(host), port)


@pytest.mark.parametrize(
    "text",
    [
        *("me@example.com", "me:80@example.com", "example.com/x", "example.com:80:80", "bücher.example"),
        *("example.com:", "example.com:0", "example.com:65536", "example.com:+80", ":80"),
        *("2001:db8::1", "[2001:db8::1]80", "[2001:db8::1]:", "[example.com]:80"),
    ],
)
def test_a_loose_authority_is_refused(text):
    with pytest.raises(InvalidInput):
        parse_authority(text)


@given(st.ip_addresses(), st.integers(1, 65535))
def test_a_printed_target_reads_back(address, port):
    host = Host.of(address)
    assert parse_authority(str(Target(host, port))) == (host, port)


@given(st.text("0123456789xXaf.", max_size=12) | st.text(max_size=12))
def test_a_name_is_canonical_and_never_an_address_to_the_c_library(text):
    try:
        host = Host.parse(text)
    except InvalidInput:
        return
    assert Host.parse(host.text) == host
    if host.address is None:
        with pytest.raises(OSError):
            socket.inet_aton(host.text)
