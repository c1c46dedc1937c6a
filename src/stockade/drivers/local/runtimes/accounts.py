"""The interface through which a runtime measures and kills a sandbox's processes."""

from typing import Protocol


class Accounts(Protocol):
    """One sandbox's resource accounting: `Cgroups`, or else `ProcessTable`. Raises OSError once the
    sandbox has gone.
    """

    def members(self, tree: str = "") -> set[int]:
        """The processes of one tree, or all."""

    def memory_bytes(self) -> int: ...

    def cpu_seconds(self) -> float: ...

    def process_count(self) -> int: ...

    def oom_kills(self) -> int: ...

    def forks_refused(self) -> int: ...

    def kill_tree(self, name: str) -> bool:
        """One round of killing. True once nothing is left."""

    def retire_tree(self, name: str) -> None:
        """Its command has ended, though what that started may run on."""
