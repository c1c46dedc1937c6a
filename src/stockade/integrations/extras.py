"""The frameworks are optional."""

import contextlib
from collections.abc import Iterator


class MissingExtra(ImportError):
    pass


@contextlib.contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around a framework's imports."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"the extra `{name}` is missing or too old ({error}); run: pip install 'stockade[{name}]'"
        ) from None
