"""Planes that give each row of a matrix the numbers that it shares with others."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.model.tensor import Bytes, ChosenRows, Plane, Rows, read_rows, take_rows


@dataclass(frozen=True, eq=False)
class ChosenColumns:
    plane: Plane
    columns: NDArray[np.intp]

    @property
    def dtype(self) -> str:
        return self.plane.dtype

    @property
    def width(self) -> int:
        return len(self.columns)

    def take(self, rows: Rows) -> "ChosenColumns":
        return ChosenColumns(take_rows(self.plane, rows), self.columns)

    def read(self, start: int, stop: int, out: Bytes) -> None:
        values = read_rows(self.plane, start, stop).take(self.columns, axis=1)
        out[:] = values.reshape(-1).view(np.uint8)


@dataclass(frozen=True, eq=False)
class Constants:
    """Row i holds `values[i]` throughout."""

    values: NDArray[np.uint8]
    width: int
    dtype: str = "uint8"

    def take(self, rows: Rows) -> "Constants":
        return Constants(self.values[np.asarray(rows, np.intp)], self.width)

    def read(self, start: int, stop: int, out: Bytes) -> None:
        out.reshape(-1, self.width)[:] = self.values[start:stop, None]


def repeat_rows(plane: Plane, times: int, rows: int) -> Plane:
    """Each row `times` over, up to `rows` in all."""
    return plane if times == 1 else ChosenRows(plane, _quotients(rows, times))


@lru_cache(maxsize=64)
def _quotients(count: int, divisor: int) -> NDArray[np.intp]:
    return np.arange(count) // divisor


@lru_cache(maxsize=64)
def field_places(
    count: int, bits: int, item_bits: int, slots: tuple[int, ...] = (0,)
) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.uint8]]:
    """For each of `count` packed fields: its first item, its last, and its shift in the first.

    `slots` gives the position of each field within every run of that many.
    """
    run, member = np.divmod(np.arange(count), len(slots))
    starts = (run * len(slots) + np.array(slots)[member]) * bits
    shifts = (starts % item_bits).astype(np.uint8)
    return starts // item_bits, (starts + bits - 1) // item_bits, shifts
