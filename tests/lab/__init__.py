"""A small world with no uplink, shared by the tests, the benchmark and the demo.

`enter()` moves the running command into namespaces that play the host. `Internet` adds a second network
with a resolver and origins that log what reaches them. `Stockade` drives the real command.
"""

from lab.command import Stockade
from lab.internet import Internet
from lab.namespaces import LabError, enter, inside
from lab.network import (
    HOST_V4,
    HOST_V6,
    LINK_LOCAL_MOCK,
    ORIGIN_V4,
    ORIGIN_V6,
    OTHER_V4,
    RESOLVER_V4,
    SPARE_V4,
)
from lab.request import Request
from lab.routes import GZIP_TEXT, content, content_sha256, response

VARIANTS = ("local", "cluster", "gvisor", "rootless", "vm")
VARIANT = "local"  # What the sandboxes run on. pytest sets it from --variant.

__all__ = [
    "GZIP_TEXT",
    "HOST_V4",
    "HOST_V6",
    "LINK_LOCAL_MOCK",
    "ORIGIN_V4",
    "ORIGIN_V6",
    "OTHER_V4",
    "RESOLVER_V4",
    "SPARE_V4",
    "Internet",
    "LabError",
    "Request",
    "Stockade",
    "content",
    "content_sha256",
    "enter",
    "inside",
    "response",
]
