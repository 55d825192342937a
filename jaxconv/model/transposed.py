"""A matrix whose rows lie in the file as columns.

A tile's rows are then spread over the whole matrix, in pieces too small to be worth a system
call each. So they are read a band of many tiles at a time, and the latest bands are kept.
"""

import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.model.tensor import (
    Bytes,
    FilePlane,
    Rows,
    compose_rows,
    read_exactly,
    read_rows,
    row_bytes,
)

BAND_BYTES = 2**24
_KEPT_BANDS, _KEPT_BYTES = 64, 5 * BAND_BYTES // 2  # besides the newest band
_STRIP_BYTES = 2**20
_CACHE_LINE = 64
_LINES_AT_ONCE = 256  # of which the fastest cache holds a piece each


@dataclass(frozen=True, eq=False)
class Transposed:
    """Row i is column `chosen[i]` of the stored matrix, whose rows are called lines here."""

    stored: FilePlane
    lines: int
    chosen: Rows
    dtype: str

    @classmethod
    def of(cls, plane: FilePlane, lines: int, dtype: str | None = None) -> "Transposed":
        """Items move whole, and are then given the type `dtype`."""
        items = replace(plane, dtype=f"uint{8 * np.dtype(plane.dtype).itemsize}")
        return cls(items, lines, range(plane.width), dtype or plane.dtype)

    @property
    def width(self) -> int:
        return self.lines * np.dtype(self.stored.dtype).itemsize // np.dtype(self.dtype).itemsize

    def take(self, rows: Rows) -> "Transposed":
        return replace(self, chosen=compose_rows(self.chosen, rows))

    def read(self, start: int, stop: int, out: Bytes) -> None:
        result = out.view(self.stored.dtype).reshape(stop - start, self.lines)
        step = max(BAND_BYTES // row_bytes(self), 1)
        for first in range(start // step * step, stop, step):
            low, high = max(start, first), min(stop, first + step)
            source = _band(self, first, step).filled()[:, low - first : high - first]
            target = result[low - start : high - start]
            for line in range(0, self.lines, _LINES_AT_ONCE):
                target[:, line : line + _LINES_AT_ONCE] = source[line : line + _LINES_AT_ONCE].T


class _Band:
    """Some columns of every line. The threads that need it share the reading, strip by strip."""

    def __init__(self, plane: FilePlane, lines: int, columns: Rows) -> None:
        self._plane, self._columns = plane, columns
        # Lines that are a power of two apart would compete for one set of the CPU's cache.
        unit = _CACHE_LINE // np.dtype(plane.dtype).itemsize
        padded = np.empty((lines, (-(-len(columns) // unit) | 1) * unit), plane.dtype)
        self.nbytes = padded.nbytes
        self._values = padded[:, : len(columns)]
        self._strip = max(_STRIP_BYTES // row_bytes(plane), 1)
        self._unread = {line: threading.Lock() for line in range(0, lines, self._strip)}

    def filled(self) -> NDArray[Any]:
        for wait in (False, True):
            for line, lock in self._unread.copy().items():
                if lock.acquire(wait):
                    try:
                        if line in self._unread:
                            self._read_strip(line)
                            del self._unread[line]
                    finally:
                        lock.release()
        return self._values

    def _read_strip(self, first: int) -> None:
        plane, columns = self._plane, self._columns
        strip = self._values[first : first + self._strip]
        if not (isinstance(columns, range) and columns.step == 1):
            strip[:] = read_rows(plane, first, first + len(strip)).take(columns, axis=1)
            return
        start = plane.offset + first * row_bytes(plane) + columns.start * strip.itemsize
        if len(columns) == plane.width:
            read_exactly(plane.path, start, *strip.view(np.uint8))
            return
        for index, line in enumerate(strip.view(np.uint8)):
            read_exactly(plane.path, start + index * row_bytes(plane), line)


_bands: dict[tuple[Transposed, int], _Band] = {}  # the least recently used first
_choosing = threading.Lock()


def _band(plane: Transposed, first: int, count: int) -> _Band:
    with _choosing:
        band = _bands.pop((plane, first), None)
        if band is None:
            while (
                len(_bands) > _KEPT_BANDS
                or sum(kept.nbytes for kept in _bands.values()) > _KEPT_BYTES
            ):
                del _bands[next(iter(_bands))]
            band = _Band(plane.stored, plane.lines, plane.chosen[first : first + count])
        _bands[plane, first] = band
        return band
