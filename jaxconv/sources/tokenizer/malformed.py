"""One way to report a file whose contents have the wrong shape."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from jaxconv.errors import JaxconvError

MAX_TOKENS = 2**22

_T = TypeVar("_T")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Code inside may trust the file's shape: what goes wrong is blamed on the file."""
    try:
        yield
    except KeyError as error:
        raise JaxconvError(f"{path} is malformed: it lacks {error}") from None
    except (AttributeError, IndexError, RecursionError, TypeError, ValueError) as error:
        raise JaxconvError(f"{path} is malformed: {error}") from None


def expect(value: Any, kind: type[_T], name: str) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}, not {value!r:.40}")
    if isinstance(value, str):
        value.encode()  # JSON can spell a lone surrogate, which no output can hold
    return value


def token_id(value: Any) -> int:
    if type(value) is not int or not 0 <= value < MAX_TOKENS:
        raise ValueError(f"{value!r:.40} is not a token id from 0 to {MAX_TOKENS - 1}")
    return value
