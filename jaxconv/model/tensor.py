"""Lazy tensors: where their rows lie on disk, and how to decode them."""

import math
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy)
import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.scheme import Scheme

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights

Bytes = NDArray[np.uint8]
Rows = Sequence[int] | NDArray[np.intp]

# Skipping about this many bytes is worth a read of its own.
_BYTES_PER_READ = 2**15
_MAX_SPAN_BYTES = 2**24
_MAX_BUFFERS = 1024  # that one system call takes
# XLA computes straight from host memory that is aligned to this, and copies any other.
_ALIGNMENT = 64


class Plane(Protocol):
    """One array behind a tensor, such as its codes or its scales, with `width` items a row.

    One that has a better way to give some of its rows than `ChosenRows` defines `take(rows)`.
    """

    @property
    def dtype(self) -> str: ...

    @property
    def width(self) -> int: ...

    def read(self, start: int, stop: int, out: Bytes) -> None:
        """Fill `out` with the bytes of rows `start` to `stop`."""


class Decoder(Hashable, Protocol):
    """Turns planes into weights inside a kernel. Equal decoders share a compilation.

    It gets each plane as [rows, items], where a row is any multiple of `span` weights, and then
    the tensor's shared arrays.
    """

    @property
    def span(self) -> int:
        """How many neighbouring weights decode together. Rows may be cut at any multiple."""

    def __call__(self, *planes: "jax.Array") -> "Weights": ...


@dataclass(frozen=True)
class Floats:
    span: int = 1

    def __call__(self, *planes: "jax.Array") -> "Weights":
        return planes[0]


@dataclass(frozen=True)
class FilePlane:
    path: Path
    offset: int
    dtype: str
    width: int

    def read(self, start: int, stop: int, out: Bytes) -> None:
        read_exactly(self.path, self.offset + start * row_bytes(self), out)


@dataclass(frozen=True, eq=False)
class ArrayPlane:
    """A small two-dimensional array that is already in memory."""

    array: NDArray[Any]

    @property
    def dtype(self) -> str:
        return self.array.dtype.name

    @property
    def width(self) -> int:
        return int(self.array.shape[1])

    def read(self, start: int, stop: int, out: Bytes) -> None:
        out.view(self.dtype)[:] = self.array[start:stop].reshape(-1)


@dataclass(frozen=True, eq=False)
class ChosenRows:
    """Some rows of another plane, in any order."""

    plane: Plane
    rows: Rows

    @property
    def dtype(self) -> str:
        return self.plane.dtype

    @property
    def width(self) -> int:
        return self.plane.width

    def take(self, rows: Rows) -> Plane:
        return take_rows(self.plane, compose_rows(self.rows, rows))

    def read(self, start: int, stop: int, out: Bytes) -> None:
        rows = np.asarray(self.rows[start:stop])
        size = row_bytes(self)
        breaks = (np.flatnonzero(np.diff(rows) != 1) + 1).tolist()
        low, high = int(rows.min()), int(rows.max()) + 1
        if (high - low) * size <= min(len(breaks) * _BYTES_PER_READ, _MAX_SPAN_BYTES):
            span = read_rows(self.plane, low, high).view(np.uint8)
            span.take(rows - low, axis=0, out=out.reshape(-1, size), mode="clip")
            return
        for first, last in zip([0, *breaks], [*breaks, len(rows)], strict=True):
            row = int(rows[first])
            self.plane.read(row, row + last - first, out[first * size : last * size])


@dataclass(frozen=True, eq=False)
class Shared:
    """An array that a decoder needs whole, whichever rows it decodes."""

    plane: Plane
    rows: int


@dataclass(frozen=True, eq=False)
class Regrouped:
    """A tensor with its columns in the `order` that puts each group's codes side by side."""

    tensor: "Tensor"
    order: NDArray[np.intp]


@dataclass(frozen=True)
class Tensor:
    """Rows run along the first axis, so each item of a vector is a row."""

    name: str
    shape: tuple[int, ...]
    planes: tuple[Plane, ...]
    decoder: Decoder = Floats()
    shared: tuple[Shared, ...] = ()
    scheme: Scheme | None = None
    """How the source is quantized, if it is. The scale type is the least that rounds nothing."""
    has_codes: bool = False
    """Whether the decoder gives `Quantized` in that scheme, and not floats."""
    regrouped: Regrouped | None = None
    """The form that has codes, for a source whose groups are scattered."""

    @classmethod
    def stored(
        cls, name: str, shape: Sequence[int], dtype: str, path: Path, offset: int
    ) -> "Tensor":
        return cls(name, tuple(shape), (FilePlane(path, offset, dtype, math.prod(shape[1:])),))

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.rows * sum(map(row_bytes, self.planes))

    @property
    def dtype(self) -> str | None:
        """The stored type, if the tensor is stored as it is used."""
        return self.planes[0].dtype if isinstance(self.decoder, Floats) else None

    def take(self, rows: Rows) -> "Tensor":
        if isinstance(rows, range) and rows == range(self.rows):
            return self
        planes = tuple(take_rows(plane, rows) for plane in self.planes)
        regrouped = self.regrouped and replace(
            self.regrouped, tensor=self.regrouped.tensor.take(rows)
        )
        return replace(self, shape=(len(rows), *self.shape[1:]), planes=planes, regrouped=regrouped)

    def read(self, start: int, stop: int) -> tuple[NDArray[np.generic], ...]:
        """The decoder's arguments for rows `start` to `stop`."""
        return *(read_rows(plane, start, stop) for plane in self.planes), *self.read_shared()

    def read_shared(self) -> list[NDArray[np.generic]]:
        return [read_rows(shared.plane, 0, shared.rows) for shared in self.shared]


def take_rows(plane: Plane, rows: Rows) -> Plane:
    take = getattr(plane, "take", None)
    return take(rows) if take else ChosenRows(plane, rows)


def compose_rows(first: Rows, then: Rows) -> Rows:
    """`first[then]`, without a copy where ranges allow it."""
    if isinstance(then, range) and then.step > 0:
        return first[then.start : then.stop : then.step]
    if isinstance(first, range) and (first.start, first.step) == (0, 1):
        return then
    return np.asarray(first, np.intp)[np.asarray(then, np.intp)]


def read_rows(plane: Plane, start: int, stop: int) -> NDArray[np.generic]:
    data = aligned_bytes((stop - start) * row_bytes(plane))
    plane.read(start, stop, data)
    return data.view(plane.dtype).reshape(stop - start, plane.width)


def aligned_bytes(size: int) -> Bytes:
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size]


def row_bytes(plane: Plane) -> int:
    return plane.width * np.dtype(plane.dtype).itemsize


def read_exactly(path: Path, offset: int, *buffers: Bytes) -> None:
    """Fill the buffers, one after another, from one run of bytes."""
    # Not a memory map: that would turn a file that shrinks into a crash.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        left = [buffer.data for buffer in buffers if len(buffer)]
        while left:
            count = os.preadv(descriptor, left[:_MAX_BUFFERS], offset)
            if count == 0:
                raise JaxconvError(f"{path} ends early: it is cut off, or changed while being read")
            offset, full = offset + count, 0
            while full < len(left) and count >= len(left[full]):
                count, full = count - len(left[full]), full + 1
            left = left[full:]
            if count:
                left[0] = left[0][count:]
    finally:
        os.close(descriptor)
