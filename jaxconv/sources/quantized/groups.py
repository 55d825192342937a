"""Which columns share a scale, restated as blocks of one size."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from jaxconv.model.tensor import ArrayPlane, Plane, Shared
from jaxconv.sources.quantized.parts import INDICES, Parts, count_groups
from jaxconv.sources.quantized.planes import ChosenColumns


@dataclass(frozen=True, eq=False)
class Scatter:
    order: NDArray[np.intp]
    """The columns, sorted by group."""
    shared_order: Shared
    shared_groups: Shared


@dataclass(frozen=True, eq=False)
class Groups:
    """A group that is longer than the others' common divisor becomes several blocks."""

    block: int
    of_block: NDArray[np.intp]
    scatter: Scatter | None

    def by_block(self, plane: Plane) -> Plane:
        """From a plane with an item for each group to one with an item for each block."""
        same = np.array_equal(self.of_block, np.arange(plane.width))
        return plane if same else ChosenColumns(plane, self.of_block)


@lru_cache(maxsize=64)
def even_groups(columns: int, size: int | None) -> Groups:
    return _groups((np.arange(columns, dtype=np.int32) // (size or columns)).tobytes())


def read_groups(parts: Parts, index: str, columns: int, size: int | None) -> Groups:
    """The stored index decides, if there is one: flags do not say whether groups are scattered."""
    if not parts.has(index):
        return even_groups(columns, size)
    values = parts.claim(index, INDICES, 1, columns).values()
    if (values == -1).all():  # compressed-tensors' mark for an index that was never filled
        return even_groups(columns, size)
    if values.min() < 0 or values.max() >= count_groups(columns, size):
        raise parts.error(index, "names a group that has no scale")
    return _groups(values.astype(np.int32).tobytes())


@lru_cache(maxsize=16)  # projections that share an input share their groups
def _groups(index: bytes) -> Groups:
    of_column = np.frombuffer(index, np.int32)
    block = int(np.gcd.reduce(np.bincount(of_column)))
    order = np.argsort(of_column, kind="stable")
    scatter = None
    if (np.diff(of_column) < 0).any():
        scatter = Scatter(order, _shared(order.astype(np.int32)), _shared(of_column))
    return Groups(block, of_column[order[::block]].astype(np.intp), scatter)


def _shared(vector: NDArray[np.int32]) -> Shared:
    return Shared(ArrayPlane(vector[None]), 1)
