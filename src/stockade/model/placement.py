"""The Helm chart's settings for sandbox pods, which the Kubernetes driver reads."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Placement:
    """Where and how a cluster runs its sandboxes. No request can change any of it."""

    namespace: str
    install: str  # Tells this install's objects from another's in the namespace.
    platform_image: str
    platform_pull_policy: str
    default_image: str
    permitted_images: tuple[str, ...]  # Patterns. Empty permits any.
    node_images: tuple[str, ...]  # Patterns of those that nodes get by themselves.
    runtime_class: str
    uses_sandbox_objects: bool
    storage_class: str
    volume_access: str
    scheduling_seconds: float
    requested_millicpu: int
    requested_memory: int
    pull_secrets: tuple[str, ...] = ()
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[dict[str, Any], ...] = ()
    affinity: dict[str, Any] = field(default_factory=dict)
    topology_spread: tuple[dict[str, Any], ...] = ()
    priority_class: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class WarmPods:
    """One entry of `sandbox.warmPool`. The options are as a user would type them, and None means the default."""

    size: int  # For each server.
    image: str | None = None
    cpu: str | None = None
    memory: str | None = None
    disk: str | None = None
