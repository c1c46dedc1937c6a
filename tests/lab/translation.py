"""Puts a pod's address in place of a Service's within connect(), as the eBPF data planes of Cilium and Calico do."""

import contextlib
import ctypes
import os
import socket
import struct

_BPF = {"x86_64": 321, "aarch64": 280}[os.uname().machine]
_PROG_LOAD, _LINK_CREATE, _CGROUP_SOCK_ADDR, _INET4_CONNECT = 5, 28, 18, 10  # linux/bpf.h
_USER_IP4 = 4  # Its offset in struct bpf_sock_addr.


@contextlib.contextmanager
def translating(cgroup, service, pod):
    """For the processes beneath `cgroup`, a folder of the unified hierarchy."""
    old, new = (struct.unpack("=i", socket.inet_aton(each))[0] for each in (service, pod))
    steps = [  # Operation, source and destination register, offset, value.
        (0x61, 0x12, _USER_IP4, 0),  # w2 = the address
        (0x56, 0x02, 2, old),  # if w2 != old, skip two
        (0xB4, 0x02, 0, new),  # w2 = new
        (0x63, 0x21, _USER_IP4, 0),  # the address = w2
        (0xB7, 0x00, 0, 1),  # allow
        (0x95, 0x00, 0, 0),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=BBhi", *each) for each in steps))
    licence = ctypes.create_string_buffer(b"Apache-2.0")
    fields = _CGROUP_SOCK_ADDR, len(steps), ctypes.addressof(code), ctypes.addressof(licence), _INET4_CONNECT
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, program := _bpf(_PROG_LOAD, struct.pack("=IIQQ44xI", *fields)))
        stack.callback(os.close, folder := os.open(cgroup, os.O_RDONLY))
        stack.callback(os.close, _bpf(_LINK_CREATE, struct.pack("=III", program, folder, _INET4_CONNECT)))
        yield


def _bpf(command, attributes):
    if (result := ctypes.CDLL(None, use_errno=True).syscall(_BPF, command, attributes, len(attributes))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
