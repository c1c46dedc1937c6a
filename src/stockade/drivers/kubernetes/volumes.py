"""The Kubernetes driver's volumes, each of which is a PersistentVolumeClaim."""

import hashlib

from stockade.drivers.driver import Volume
from stockade.drivers.kubernetes.api import Api, Refused
from stockade.drivers.kubernetes.manifest import INSTALL
from stockade.model.errors import Conflict, NotFound
from stockade.model.placement import Placement

_KIND = "persistentvolumeclaims"


class Claims:
    """Creates, lists and deletes the claims of all users."""

    def __init__(self, api: Api, placement: Placement) -> None:
        self._api, self._placement = api, placement

    async def ensure(self, owner: str, name: str, size: int) -> str:
        placement, claim = self._placement, self._name(owner, name)
        notes = {"stockade/owner": owner, "stockade/name": name, "stockade/size": str(size)}
        spec = {"accessModes": [placement.volume_access], "resources": {"requests": {"storage": str(size)}}}
        body = {
            "metadata": {"name": claim, "labels": {INSTALL: placement.install}, "annotations": notes},
            "spec": spec | ({"storageClassName": placement.storage_class} if placement.storage_class else {}),
        }
        try:
            await self._api.call("POST", _KIND, body)
        except Refused as refused:
            if refused.answer != 409:
                raise
            if "being deleted" in refused.said:
                raise Conflict(f"the volume {name} is still being deleted; try again in a moment") from None
        return claim

    async def list(self) -> list[Volume]:
        claims = await self._api.items(_KIND, labelSelector=f"{INSTALL}={self._placement.install}")
        notes = [each["metadata"]["annotations"] for each in claims if "deletionTimestamp" not in each["metadata"]]
        volumes = [
            Volume(each["stockade/name"], each["stockade/owner"], int(each["stockade/size"]), None) for each in notes
        ]
        return sorted(volumes, key=lambda each: (each.owner, each.name))

    async def delete(self, owner: str, name: str) -> None:
        try:
            await self._api.call("DELETE", f"{_KIND}/{self._name(owner, name)}")
        except Refused as refused:
            missing = NotFound(f"{owner} has no volume {name}; `stockade volume list` shows them")
            raise missing if refused.answer == 404 else refused from None

    def _name(self, owner: str, name: str) -> str:
        return "volume-" + hashlib.sha256(f"{self._placement.install} {owner} {name}".encode()).hexdigest()[:32]
