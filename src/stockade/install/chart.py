"""The configuration, secrets and ports that the Helm chart gives to a cluster's servers and gateways."""

import logging
import resource
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from stockade.model.placement import Placement, WarmPods
from stockade.model.secret import Secret

SECRETS = Path("/etc/stockade/secrets")
STATE = Path("/var/lib/stockade")

PEER_PORT, CHANNEL_PORT = 8444, 8445  # Of a server: for the other servers, and for the gateways.
SIDECAR_PORT, PROXY_PORT, VISITOR_PORT, READY_PORT = 7443, 3128, 8080, 8081  # Of a gateway.


@dataclass(frozen=True, slots=True)
class Config:
    """The chart's `cluster.json`: the settings that are no STOCKADE_ variables."""

    release: str  # A gateway serves only servers of the same release: what they send it is not versioned.
    placement: Placement
    servers: str  # A name for the addresses of all servers.
    gateway: str  # The name of the gateways' Service.
    platform: tuple[str, ...]  # Names for every address of the platform's own.
    refused: tuple[str, ...]  # Further ranges that the guard refuses.
    proxy_address: str
    ports_url: str  # With a * where a port's own label goes.
    ceiling: str
    snapshot_space: str  # For all users together.
    warm_pool: tuple[WarmPods, ...] = ()

    @classmethod
    def load(cls) -> "Config":
        return TypeAdapter(cls).validate_json(Path("/etc/stockade/config/cluster.json").read_bytes())


def secret(name: str) -> Secret:
    return Secret((SECRETS / name).read_bytes().strip())


def optional_secret(name: str) -> Secret | None:
    """Kubernetes adds and removes the file while the pod runs."""
    try:
        return secret(name)
    except FileNotFoundError:
        return None


def gateway_pairs() -> str:
    """Those that sidecars may pin: see `net/pinned_names.py`."""
    return pairs.reveal().decode() if (pairs := optional_secret("gateway-pairs.pem")) else ""


def certificate(name: str) -> str:
    """The part's own, and during a renewal after it the other one that is to be trusted."""
    return (SECRETS / f"{name}.crt").read_text()


def prepare_process(name: str) -> None:
    logging.basicConfig(format=f"%(asctime)s {name} %(levelname)s %(message)s")
    logging.getLogger("stockade").setLevel(logging.INFO)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
