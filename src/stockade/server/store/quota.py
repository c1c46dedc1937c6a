"""How many sandboxes and volumes a user may have. Admission checks it early, and the store again as it adds a row."""

from collections.abc import Sequence
from dataclasses import dataclass

from stockade.model import limits
from stockade.model.errors import Forbidden
from stockade.model.spec import SandboxSpec


@dataclass(frozen=True, slots=True)
class Quota:
    """One user's bound on sandboxes, with the names of the volumes that they have already."""

    sandboxes: int
    volumes: frozenset[str]

    def check(self, specs: Sequence[SandboxSpec]) -> None:
        """`specs` are of all the sandboxes that the user would have."""
        if len(specs) > self.sandboxes:
            raise Forbidden(f"a user has at most {self.sandboxes} sandboxes (STOCKADE_MAX_SANDBOXES); delete one first")
        if len(self.volumes.union(each.name for spec in specs for each in spec.volumes)) > limits.VOLUMES_PER_USER:
            raise Forbidden(f"a user has at most {limits.VOLUMES_PER_USER} volumes; delete one first")
