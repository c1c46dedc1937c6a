"""The sidecar's entry point. As root it installs the pod's firewall rules; then it drops to a user that only forwards.

It imports little, since every sandbox waits for it and pays for its memory.
"""

import asyncio
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

from stockade.install import pod_files
from stockade.linux.ruleset import Pod
from stockade.model import limits
from stockade.model.errors import SandboxFailed
from stockade.model.secret import Secret
from stockade.sidecar import pod_lockdown
from stockade.sidecar.forwarder import Forwarder


async def serve() -> None:
    """Invariant 1: the agent's container has no program to start with until the files are laid out."""
    settings = json.loads(os.environ[pod_files.SETTINGS])
    address, port = settings["gateway"]
    pod = Pod(tuple(os.environ[pod_files.ADDRESSES].split(",")), address, port, pod_files.SIDECAR_UID)
    listeners = pod_lockdown.lock(pod, settings["may_be_legacy"])
    forwarder = Forwarder((address, port), settings["certificate"], Secret(os.environb[pod_files.CREDENTIAL.encode()]))
    if not pod_files.are_laid_out():  # Invariant 8: after a restart, the agent has been at work in some of them.
        os.seteuid(pod_files.SIDECAR_UID)
        trust_bundle = await _trust_bundle(forwarder)
        os.seteuid(0)
        pod_files.lay_out(trust_bundle, settings["folders"], settings.get("home"))
    Path(pod_files.READY).touch()
    os.setgroups([])
    os.setgid(pod_files.SIDECAR_UID)
    os.setuid(pod_files.SIDECAR_UID)
    await forwarder.run(listeners)


async def _trust_bundle(forwarder: Forwarder) -> str:
    deadline = time.monotonic() + limits.DIAL_SECONDS
    while True:
        try:
            return await asyncio.wait_for(forwarder.trust_bundle(), limits.GRANT_SECONDS)
        except OSError as error:
            if time.monotonic() > deadline:
                fix = "check that the gateway's pods are ready, and that no NetworkPolicy is in the way"
                raise SandboxFailed(f"its pod reaches no gateway ({str(error) or 'no answer'}); {fix}") from None
            await asyncio.sleep(0.2)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # As a first process, it has no default.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with open("/dev/termination-log", "w") as last_words:
        try:
            asyncio.run(serve())
        except (SandboxFailed, OSError) as failure:
            last_words.write(str(failure))
    sys.exit(1)
