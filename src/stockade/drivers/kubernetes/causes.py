"""Reads from a pod's status and events why it has not started or has ended, as a message for the user. No I/O."""

from collections.abc import Iterable

from stockade.drivers.kubernetes.manifest import AGENT, COPIER, SIDECAR, Object
from stockade.model import limits
from stockade.model.text import printable

GONE = "its pod was deleted by someone else"
KILLED = "its first process was killed"
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ImageInspectError")
_NO_CONTAINER = ("CreateContainerError", "CreateContainerConfigError", "RunContainerError")


def is_prepared(pod: Object) -> bool:
    """The agent's container is the next to start."""
    states = [each.get("state", {}) for each in pod["status"].get("initContainerStatuses", ())]
    return bool(states) and "running" in states[0] and all("terminated" in each for each in states[1:])


def is_running(pod: Object) -> bool:
    """Or was about to, when the node last said."""
    return is_prepared(pod) or "running" in _containers(pod).get(AGENT, {}).get("state", {})


def of_ending(pod: Object | None) -> str | None:
    """None while it lives."""
    if pod is None:
        return GONE
    status = pod.get("status", {})
    disruption = _condition(pod, "DisruptionTarget")
    if status.get("reason") == "Evicted" or disruption.get("status") == "True":
        return of_eviction(status.get("message") or disruption.get("message", ""))
    if "deletionTimestamp" in pod["metadata"]:
        return GONE
    if ended := _containers(pod).get(AGENT, {}).get("state", {}).get("terminated"):
        if ended.get("reason") == "OOMKilled":
            return "out of memory: the node killed it at its limit (--memory)"
        return printable(ended.get("message", "")) or KILLED
    if status.get("phase") in ("Failed", "Succeeded"):
        return f"its pod has ended: {printable(status.get('message') or status['phase'])}"
    return None


def of_eviction(said: str) -> str:
    is_for_disk = "scratch" in said or "exceeds the total limit of containers" in said
    return f"its pod was evicted: {printable(said).strip()}" + (" (--disk)" if is_for_disk else "")


def of_failed_start(pod: Object) -> str | None:
    """None while the pod may still start."""
    for name, container in _containers(pod).items():
        state = container.get("state", {})
        reason, said = (
            printable(state.get("waiting", {}).get(key, "")[: limits.RECORD_TEXT]) for key in ("reason", "message")
        )
        if reason == "ErrImageNeverPull":
            return (
                f"cannot get the image {container['image']}: its registry is unreachable or not trusted, and the node "
                "has no copy; `stockade audit` says which, and a private CA goes in the value extraCa"
            )
        if reason in _NO_IMAGE:
            return f"the node cannot pull the image {container['image']}: {said}"
        if reason in _NO_CONTAINER:
            return f"its container cannot start: {said}"
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
        if ended and (name == SIDECAR or (name == COPIER and ended["exitCode"])):
            last_words = " ".join(ended.get("message", "").strip().splitlines()[-2:])
            return printable(last_words) or f"its container {name} ended ({ended.get('reason')})"
    return of_ending(pod)


def of_waiting_for_a_node(pod: Object) -> str | None:
    if (scheduled := _condition(pod, "PodScheduled")).get("status") != "False":
        return None
    said = printable(scheduled.get("message", "")).partition(" preemption:")[0]
    return f"its pod cannot be scheduled: {said} Ask for less, or add a node"


def in_events(events: Iterable[Object]) -> str | None:
    """A runtime that the node lacks shows nowhere else."""
    for event in events:
        if event.get("reason") == "FailedCreatePodSandBox" and "runtime" in (said := event.get("message", "")):
            return f"the node cannot run its runtime class: {printable(said.rpartition('desc = ')[2])}"
    return None


def _containers(pod: Object) -> dict[str, Object]:
    status = pod.get("status", {})
    return {
        each["name"]: each for kind in ("initContainerStatuses", "containerStatuses") for each in status.get(kind, ())
    }


def _condition(pod: Object, kind: str) -> Object:
    return next((each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == kind), {})
