"""Writing from several hosts to one file.

A host's cache writes back whole pages, so two hosts that share one can undo each other's bytes.
A worker therefore writes only the pages that it fills, and hands the rest to the driver.
"""

from collections import defaultdict
from collections.abc import Callable

from jaxconv.model.tensor import Bytes

PAGE = 2**16  # the largest that Linux commonly uses

Fragment = tuple[str, int, bytes]
"""A file, an offset and bytes."""


class WholePages:
    def __init__(self, write: Callable[[str, int, Bytes | bytes], None]) -> None:
        self._write = write
        self._partial: dict[tuple[str, int], dict[int, bytes]] = defaultdict(dict)

    def write(self, name: str, offset: int, data: Bytes) -> None:
        first = min(-offset % PAGE, len(data))
        last = first + (len(data) - first) // PAGE * PAGE
        self._write(name, offset + first, data[first:last])
        for start, part in ((offset, data[:first]), (offset + last, data[last:])):
            if len(part):
                self._hold(name, start, part.tobytes())

    def leftovers(self) -> list[Fragment]:
        pages = self._partial.items()
        return [(name, *part) for (name, _), parts in pages for part in parts.items()]

    def _hold(self, name: str, offset: int, data: bytes) -> None:
        page = offset // PAGE * PAGE
        parts = self._partial[name, page]
        parts[offset] = data
        if sum(map(len, parts.values())) == PAGE:
            self._write(name, page, b"".join(parts[start] for start in sorted(parts)))
            del self._partial[name, page]
