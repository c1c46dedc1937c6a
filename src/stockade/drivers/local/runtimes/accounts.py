"""What is known of a sandbox's processes: from its cgroups, or else from the table of processes."""

from typing import Protocol


class Accounts(Protocol):
    """Raises OSError once the sandbox has gone."""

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
