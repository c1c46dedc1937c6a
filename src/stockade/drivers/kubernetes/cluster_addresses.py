"""Follows the addresses of a cluster's nodes and API server, which servers pass on to the gateways' address guard."""

import asyncio
import contextlib
import ipaddress
import itertools
from collections.abc import Callable, Iterable, Iterator

from stockade.drivers.kubernetes.api import Api
from stockade.drivers.kubernetes.manifest import Object
from stockade.drivers.kubernetes.watching import keep_current

_THE_API_SERVER = {"fieldSelector": "metadata.name=kubernetes"}
_NETWORK_PLUGINS = ("projectcalico.org/", "network.cilium.io/", "io.cilium.network.")  # They note a node's devices.


def of_node(node: Object) -> Iterator[str]:
    """The kubelet listens on all of a node's addresses, also on those that its status leaves out."""
    yield from (each["address"] for each in node.get("status", {}).get("addresses", ()))
    for pods in node.get("spec", {}).get("podCIDRs", ()):  # The first is its overlay's, and the second its bridge's.
        yield from map(str, itertools.islice(ipaddress.ip_network(pods, strict=False), 2))
    for name, text in node["metadata"].get("annotations", {}).items():
        if name.startswith(_NETWORK_PLUGINS):
            yield text.partition("/")[0]


def _of_service(service: Object) -> Iterable[str]:
    return list(service["spec"].get("clusterIPs", ()))


def _of_endpoints(found: Object) -> Iterable[str]:
    return [address for each in found.get("endpoints") or () for address in each["addresses"]]


class ClusterAddresses:
    """Calls `on_change` with all of them, whenever they change."""

    def __init__(self, api: Api, on_change: Callable[[frozenset[str]], None]) -> None:
        self._api, self._on_change = api, on_change
        self._kinds: tuple[tuple[str, dict[str, str], _Addresses], ...] = (
            ("/api/v1/nodes", {}, _Addresses(of_node, self._report)),
            ("/api/v1/namespaces/default/services", _THE_API_SERVER, _Addresses(_of_service, self._report)),
            (
                "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
                _THE_API_SERVER,
                _Addresses(_of_endpoints, self._report),
            ),
        )

    async def watch(self) -> None:
        await asyncio.gather(*(keep_current(self._api, path, cache, **which) for path, which, cache in self._kinds))

    async def until_known(self) -> None:
        for *_, cache in self._kinds:
            await cache.is_listed.wait()

    def _report(self) -> None:
        self._on_change(frozenset().union(*(each for *_, cache in self._kinds for each in cache.by_name.values())))


class _Addresses:
    """A `Cache` that keeps only the IP addresses of each object."""

    def __init__(self, read: Callable[[Object], Iterable[str]], on_change: Callable[[], None]) -> None:
        self.by_name: dict[str, set[str]] = {}
        self.is_listed = asyncio.Event()
        self._read, self._on_change = read, on_change

    def replace(self, found: dict[str, Object]) -> None:
        self.by_name = {name: self._in(each) for name, each in found.items()}
        self._on_change()
        self.is_listed.set()

    def put(self, name: str, found: Object | None) -> None:
        before = self.by_name.pop(name, None)
        if found is not None:
            self.by_name[name] = self._in(found)
        if self.by_name.get(name) != before:
            self._on_change()

    def _in(self, found: Object) -> set[str]:
        addresses = set()
        for text in self._read(found):
            with contextlib.suppress(ValueError):  # A host's name, or a note about something else.
                addresses.add(str(ipaddress.ip_address(text)))
        return addresses
