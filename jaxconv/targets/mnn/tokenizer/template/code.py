"""Template text under construction.

Expressions are strings: a name with lookups, a literal, or something in parentheses. So none of
the runtime's operator precedence, which differs from Jinja's, is relied on.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# An unknown function, to the runtime, which evaluates it to "".
UNSUPPORTED = "mnn_unsupported"

_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r"})
_PATH = re.compile(r"[A-Za-z_]\w*(?:\.\w+|\[[\w.]+\])*", re.ASCII)


class Unsupported(Exception):
    """The runtime has no way to compute this."""


def literal(value: object) -> str:
    if isinstance(value, str):
        return f"'{value.translate(_ESCAPES)}'"
    if value is None or isinstance(value, int):
        return str(value).lower()
    raise Unsupported("fractional numbers")


class Code:
    def __init__(self, legacy: bool) -> None:
        self.legacy = legacy  # for MNN 3.4, whose Jinja is another engine with other gaps
        self._parts: list[str] = []
        self._names = 0
        self.gaps: set[str] = set()

    def text(self) -> str:
        return "".join(self._parts)

    def tag(self, content: str) -> None:
        self._parts.append(f"{{% {content} %}}")

    def print(self, expression: str) -> None:
        self._parts.append(f"{{{{ {expression} }}}}")

    @contextmanager
    def block(self, opening: str, *, optional: bool = False) -> Iterator[None]:
        """An `optional` block is left out if nothing is written in it."""
        self.tag(opening)
        length = len(self._parts)
        try:
            yield
        finally:
            if optional and len(self._parts) == length:
                self._parts.pop()
            else:
                self.tag("end" + opening.split()[0])

    def name(self) -> str:
        self._names += 1
        return f"mnn_{self._names}"

    def bind(self, expression: str) -> str:
        """The expression as a name, which is cheap to repeat and the only thing with lookups."""
        if _PATH.fullmatch(expression) and expression not in ("none", "true", "false"):
            return expression
        name = self.name()
        self.tag(f"set {name} = {expression}")
        return name

    def cell(self, initial: str) -> str:
        """A variable that keeps what a loop assigns to it."""
        return self.bind(f"namespace(value={initial})") + ".value"

    def gap(self, what: str) -> str:
        self.gaps.add(what)
        return f"{UNSUPPORTED}({literal(what)})"
