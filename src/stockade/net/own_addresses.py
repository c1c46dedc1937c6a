"""Tells the address guard which IP addresses are this machine's own."""

import socket
import struct
from ipaddress import IPv4Address, IPv6Address

# rtnetlink(7)
_RTM_NEWROUTE, _RTM_GETROUTE, _NLM_F_REQUEST, _RTA_DST = 24, 26, 1, 1
_DELIVERED_HERE = (2, 3, 4)  # RTN_LOCAL, RTN_BROADCAST, RTN_ANYCAST
_HEADER = struct.Struct("=IHHII")
_ROUTE_TYPE_OFFSET = _HEADER.size + 7


class OwnAddresses:
    """A container of this machine's addresses. It asks the kernel each time, because they come and go."""

    def __contains__(self, address: object) -> bool:
        assert isinstance(address, IPv4Address | IPv6Address)
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        body = struct.pack("=BB10x", family, address.max_prefixlen)
        body += struct.pack("=HH", 4 + len(address.packed), _RTA_DST) + address.packed
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(body), _RTM_GETROUTE, _NLM_F_REQUEST, 1, 0) + body)
            reply = kernel.recv(4096)
        # Any other reply means that there is no route at all.
        return _HEADER.unpack_from(reply)[1] == _RTM_NEWROUTE and reply[_ROUTE_TYPE_OFFSET] in _DELIVERED_HERE
