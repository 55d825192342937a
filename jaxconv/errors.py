"""The one exception that users are meant to see."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class JaxconvError(Exception):
    """Input that cannot be converted faithfully. The message names the cause."""


def install_advice(extra: str) -> str:
    return f'install jaxconv with its `{extra}` extra, as with pip install ".[{extra}]" in a clone'


def unknown_key(spelling: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(spelling.replace("-", "_"), known, n=1)
    hint = f"did you mean `{close[0]}`?" if close else f"use {', '.join(known)}"
    return f"unknown key `{spelling}`; {hint}"


def check_switches(**switches: object) -> None:
    """The text "false" would otherwise count as true."""
    for name, value in switches.items():
        if value not in (True, False, None):
            raise JaxconvError(f"`{name}` must be true or false, not {value!r}")


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """A full disk or a forbidden folder is the user's to mend, like bad input."""
    try:
        yield
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        raise JaxconvError(f"{error.strerror or error}{place}") from error
