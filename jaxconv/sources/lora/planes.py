"""Small arrays that are made when they are first read, so that planning stays on headers."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from jaxconv.model.tensor import ArrayPlane, Bytes, Tensor


class LatePlane:
    def __init__(self, make: Callable[[], NDArray[Any]], dtype: str, width: int) -> None:
        self.dtype = dtype
        self.width = width
        self._make = make
        self._made: ArrayPlane | None = None
        self._lock = threading.Lock()

    def read(self, start: int, stop: int, out: Bytes) -> None:
        with self._lock:
            self._made = self._made or ArrayPlane(self._make())
        self._made.read(start, stop, out)


def transposed(factor: Tensor) -> Tensor:
    dtype = factor.planes[0].dtype
    plane = LatePlane(lambda: factor.read(0, factor.rows)[0].T, dtype, factor.rows)
    return replace(factor, shape=(factor.columns, factor.rows), planes=(plane,))
