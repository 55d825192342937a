"""A matrix whose rows lie in the file as columns.

A tile's rows are then spread over the whole matrix, in pieces too small to be worth a system
call each. So they are read a band of many tiles at a time, and the latest bands are kept.
"""

import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.model.tensor import Bytes, FilePlane, Rows, compose_rows, read_exactly, row_bytes
from jaxconv.sources.quantized.parts import Stored

BAND_BYTES = 2**24
_KEPT_BYTES = 3 * BAND_BYTES
_STRIP_BYTES = 2**20
_CACHE_LINE = 64
_LINES_AT_ONCE = 256

_bands: dict[tuple["Transposed", int], NDArray[Any]] = {}
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Transposed:
    """Row i is column `chosen[i]` of the stored matrix, whose rows are called lines here."""

    stored: FilePlane
    lines: int
    chosen: Rows
    dtype: str

    @classmethod
    def of(cls, matrix: Stored, dtype: str | None = None) -> "Transposed":
        """Items move whole, and are then given the type `dtype`."""
        plane = matrix.plane
        return cls(plane, matrix.rows, range(plane.width), dtype or plane.dtype)

    @property
    def width(self) -> int:
        return self.lines * self._item.itemsize // np.dtype(self.dtype).itemsize

    def take(self, rows: Rows) -> "Transposed":
        return replace(self, chosen=compose_rows(self.chosen, rows))

    def read(self, start: int, stop: int, out: Bytes) -> None:
        result = out.view(self._item).reshape(stop - start, self.lines)
        step = max(BAND_BYTES // row_bytes(self), 1)
        for first in range(start // step * step, stop, step):
            low, high = max(start, first), min(stop, first + step)
            source = self._band(first, step)[:, low - first : high - first]
            target = result[low - start : high - start]
            for line in range(0, self.lines, _LINES_AT_ONCE):  # as many as the fastest cache holds
                target[:, line : line + _LINES_AT_ONCE] = source[line : line + _LINES_AT_ONCE].T

    @property
    def _item(self) -> np.dtype[Any]:
        return np.dtype(f"u{np.dtype(self.stored.dtype).itemsize}")

    def _band(self, first: int, count: int) -> NDArray[Any]:
        with _loading:
            band = _bands.pop((self, first), None)
            if band is None:
                while sum(kept.nbytes for kept in _bands.values()) > _KEPT_BYTES - BAND_BYTES:
                    del _bands[next(iter(_bands))]
                band = self._load(self.chosen[first : first + count])
            _bands[self, first] = band
            return band

    def _load(self, columns: Rows) -> NDArray[Any]:
        # Lines that are a power of two apart would compete for one set of the CPU's cache.
        per_line = _CACHE_LINE // self._item.itemsize
        padded = (-(-len(columns) // per_line) | 1) * per_line
        band = np.empty((self.lines, padded), self._item)[:, : len(columns)]
        plane, size = self.stored, row_bytes(self.stored)
        is_run = isinstance(columns, range) and columns.step == 1
        if is_run and len(columns) < plane.width:
            start = plane.offset + int(columns[0]) * self._item.itemsize
            for line in range(self.lines):
                read_exactly(plane.path, start + line * size, band[line].view(np.uint8))
            return band
        strip = np.empty((max(_STRIP_BYTES // size, 1), plane.width), self._item)
        for line in range(0, self.lines, len(strip)):
            part = strip[: self.lines - line]
            plane.read(line, line + len(part), part.reshape(-1).view(np.uint8))
            band[line : line + len(part)] = part if is_run else part.take(columns, axis=1)
        return band
