"""Turns the failed import of an optional framework into an error that names the extra to install."""

import contextlib
from collections.abc import Iterator


class MissingExtra(ImportError):
    """An adapter's framework is not installed."""


@contextlib.contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around a framework's imports."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"the extra `{name}` is missing or too old ({error}); run: pip install 'stockade[{name}]'"
        ) from None
