"""The wrapper in which every credential, key and password is passed around, so that none is printed (invariant 7)."""


class Secret:
    """Holds bytes that only `reveal` gives back, so that no log line or traceback shows them."""

    __slots__ = ("_value",)

    def __init__(self, value: bytes) -> None:
        self._value = value

    def reveal(self) -> bytes:
        return self._value

    def __repr__(self) -> str:
        return "Secret(...)"
