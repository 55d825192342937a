"""The one exception that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class JaxconvError(Exception):
    """Input that cannot be converted faithfully. The message names the cause."""


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """A full disk or a forbidden folder is the user's to mend, like bad input."""
    try:
        yield
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        raise JaxconvError(f"{error.strerror or error}{place}") from error
