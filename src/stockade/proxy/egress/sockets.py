"""Opens TCP connections, for `Egress`, to addresses that it has checked: directly, or through the corporate proxy."""

import asyncio
import errno
import os
import re
import socket
from collections.abc import Callable, Sequence

import aiohappyeyeballs

from stockade.model import limits
from stockade.net.keepalive import keep_alive
from stockade.net.link import SocketLink
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.hosts import Target, join_port
from stockade.proxy.egress.connections import Connections
from stockade.proxy.egress.failures import ProxyFailed, TooSlow, Unreachable
from stockade.proxy.egress.resolver import Address

_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305 section 5.
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")
_PROXY_FIXES = {
    407: "check the user and password in STOCKADE_UPSTREAM_PROXY",
    403: "it has to allow CONNECT to this port, and to addresses unless STOCKADE_UPSTREAM_RESOLVES is set",
}


async def dial(target: Target, addresses: Sequence[Address], quota: Connections) -> SocketLink:
    """Each socket counts against `quota`, also while several addresses are being tried. Raises Refused beyond it."""
    quota.count_origin_socket()
    counted, opened = 1, 0

    def new_socket(candidate: aiohappyeyeballs.AddrInfoType) -> socket.socket:
        nonlocal counted, opened
        if opened == counted:
            if not quota.has_room_for_origin():
                raise OSError(errno.EMFILE, "no room for another attempt")
            quota.count_origin_socket()
            counted += 1
        opened += 1
        return socket.socket(*candidate[:3])

    try:
        link = await _connect(target, addresses, new_socket)
        if not link.is_gone:
            link.on_lost, counted = quota.release_origin_socket, counted - 1
        return link
    finally:
        for _ in range(counted):
            quota.release_origin_socket()


async def _connect(
    target: Target, addresses: Sequence[Address], new_socket: aiohappyeyeballs.SocketFactoryType
) -> SocketLink:
    candidates = [_candidate(address, target.port) for address in addresses[: limits.DIAL_ADDRESSES]]
    try:
        async with asyncio.timeout(limits.DIAL_SECONDS):
            connected = await aiohappyeyeballs.start_connection(
                candidates, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS, socket_factory=new_socket
            )
        keep_alive(connected)
        return await SocketLink.of(connected)
    except TimeoutError:
        raise TooSlow(f"{target} did not answer in {limits.DIAL_SECONDS:g} seconds") from None
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else "no address answered"
        raise Unreachable(f"cannot connect to {target}: {cause}") from None


async def dial_through(
    proxy: CorporateProxy,
    at: Sequence[Address],
    target: Target,
    addresses: Sequence[Address],
    quota: Connections,
    judge_again: Callable[[], None],
) -> SocketLink:
    """Invariant 4: the proxy is told a checked address. It is told the name only where there is no address."""
    status = None
    for place in [str(each) for each in addresses[: limits.DIAL_ADDRESSES]] or [target.host.text]:
        try:
            link = await dial(proxy.place, at, quota)
        except Unreachable as error:
            raise ProxyFailed(f"the corporate proxy cannot be reached: {error}") from None
        try:
            judge_again()
            async with asyncio.timeout(limits.DIAL_SECONDS):
                status = await _ask(link, proxy, join_port(place, target.port))
        except BaseException as error:
            link.abort()
            if isinstance(error, TimeoutError):
                raise TooSlow(
                    f"the corporate proxy did not reach {target} in {limits.DIAL_SECONDS:g} seconds"
                ) from None
            raise
        if status is not None and 200 <= status < 300:
            return link
        link.abort()
        if status is None or status < 500:  # Another address would fare no better.
            break
    if status is None:
        raise ProxyFailed("the corporate proxy gave no HTTP answer; check STOCKADE_UPSTREAM_PROXY")
    fix = _PROXY_FIXES.get(status, "the origin may be down")
    raise ProxyFailed(f"the corporate proxy answered {status} for {target}; {fix}")


async def _ask(link: SocketLink, proxy: CorporateProxy, place: str) -> int | None:
    login = b"" if proxy.basic is None else b"Proxy-Authorization: Basic %b\r\n" % proxy.basic.reveal()
    link.write(f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n".encode() + login + b"\r\n")
    size = await link.peek(_head_size)
    status = _STATUS_LINE.match(link.backlog) if size else None
    link.skip(size or 0)  # What follows is the origin's already.
    return int(status[1]) if status else None


def _head_size(data: bytes) -> int | None:
    if (end := data.find(b"\r\n\r\n")) >= 0:
        return end + 4
    return 0 if len(data) > limits.HEAD_BYTES else None


def _candidate(address: Address, port: int) -> aiohappyeyeballs.AddrInfoType:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    return family, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (str(address), port)
