"""The RPC channel between the server and a local worker: a Unix socket, which also carries file descriptors.

A message is one packet. A large one lies in a memory file, which is the packet's first descriptor. So a message of any
size is sent whole or not at all, and a peer that has stopped reading cannot block the sender.
"""

import os
import socket
from collections import deque
from collections.abc import Callable, Sequence

from stockade.net.channel import MESSAGE_BYTES, Channel, Codec, Handlers, close_all
from stockade.system_calls import memfd_create

_DESCRIPTORS = 16
_INLINE_BYTES = 4096
_INLINE, _IN_A_FILE = b":", b"."  # A packet's first byte.


class PacketChannel(Channel):
    """A `Channel` on a Unix packet socket."""

    def __init__(self, peer: socket.socket, codec: Codec, handlers: Handlers, on_close: Callable[[], None]) -> None:
        super().__init__(codec, handlers, on_close)
        self._peer = peer
        self._unsent: deque[tuple[bytes, list[int]]] = deque()
        peer.setblocking(False)
        self._loop.add_reader(peer.fileno(), self._receive)

    def _hang_up(self) -> None:
        self._loop.remove_reader(self._peer.fileno())
        self._loop.remove_writer(self._peer.fileno())
        self._peer.close()
        while self._unsent:
            close_all(self._unsent.pop()[1])

    def _transmit(self, message: bytes, descriptors: Sequence[int]) -> None:
        try:
            if len(message) <= _INLINE_BYTES:
                self._unsent.append((_INLINE + message, list(map(os.dup, descriptors))))
            else:
                with open(memfd_create("message"), "wb") as file:
                    file.write(message)
                    self._unsent.append((_IN_A_FILE, [os.dup(each) for each in (file.fileno(), *descriptors)]))
        except OSError:  # A peer that has missed a message cannot be relied on.
            return self.close()
        self._flush()

    def _flush(self) -> None:
        try:
            while self._unsent:
                packet, descriptors = self._unsent[0]
                socket.send_fds(self._peer, [packet], descriptors)
                close_all(self._unsent.popleft()[1])
        except BlockingIOError:
            self._loop.add_writer(self._peer.fileno(), self._flush)
        except OSError:
            self.close()
        else:
            self._loop.remove_writer(self._peer.fileno())

    def _receive(self) -> None:
        try:
            packet, received, flags, _ = socket.recv_fds(self._peer, 1 + _INLINE_BYTES, _DESCRIPTORS)
        except BlockingIOError:
            return
        except OSError:
            return self.close()
        is_inline = packet.startswith(_INLINE)
        if flags & (socket.MSG_TRUNC | socket.MSG_CTRUNC) or not (is_inline or received):
            close_all(received)
            return self.close()
        for each in received:
            os.set_inheritable(each, False)
        if is_inline:
            return self._take(packet[1:], received)
        with open(received[0], "rb") as file:
            message = os.pread(file.fileno(), min(os.fstat(file.fileno()).st_size, MESSAGE_BYTES), 0)
        self._take(message, received[1:])
