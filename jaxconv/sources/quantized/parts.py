"""The stored tensors of one quantized module, checked as they are claimed."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families.config import MAX_SIZE
from jaxconv.model.tensor import FilePlane, Tensor, read_rows
from jaxconv.model.transposed import Transposed

FLOATS = ("float16", "bfloat16", "float32")
WORDS = ("int32", "uint32")
INDICES = ("int32", "int64")


@dataclass(frozen=True)
class Stored:
    """A matrix as it lies in its file."""

    plane: FilePlane
    rows: int

    def values(self) -> NDArray[Any]:
        return read_rows(self.plane, 0, self.rows)

    def transposed(self, dtype: str | None = None) -> Transposed:
        return Transposed.of(self.plane, self.rows, dtype)

    def viewed_as(self, dtype: str, factor: int = 1) -> "Stored":
        """The same bytes, as items that are `factor` times narrower."""
        return Stored(replace(self.plane, dtype=dtype, width=self.plane.width * factor), self.rows)


@dataclass(frozen=True)
class Parts:
    module: str
    unclaimed: dict[str, Tensor]

    def has(self, part: str) -> bool:
        return self.name(part) in self.unclaimed

    def name(self, part: str = "weight") -> str:
        return f"{self.module}.{part}"

    def peek(self, part: str) -> Tensor:
        if not self.has(part):
            raise self.error(part, "is missing, and its module is quantized")
        return self.unclaimed[self.name(part)]

    def matrix_shape(self, part: str) -> tuple[int, int]:
        match self.peek(part).shape:
            case (rows, columns) if 0 < rows <= MAX_SIZE and 0 < columns <= MAX_SIZE:
                return rows, columns
        raise self.error(part, f"has shape {list(self.peek(part).shape)}; a matrix is needed")

    def claim(self, part: str, dtypes: Collection[str], rows: int, columns: int) -> Stored:
        """Axes of length 1 may be absent."""
        tensor = self.peek(part)
        if tensor.dtype not in dtypes:
            raise self.error(part, f"is {tensor.dtype}; {' or '.join(dtypes)} is needed")
        if [n for n in tensor.shape if n != 1] != [n for n in (rows, columns) if n != 1]:
            raise self.error(
                part,
                f"has shape {list(tensor.shape)}; its quantization implies {[rows, columns]}",
            )
        (plane,) = tensor.planes
        if not isinstance(plane, FilePlane):
            raise self.error(part, "is not stored as one run of bytes")
        del self.unclaimed[tensor.name]
        return Stored(replace(plane, width=columns), rows)

    def error(self, part: str, problem: str) -> JaxconvError:
        return JaxconvError(f"tensor {self.name(part)} {problem}")


@dataclass(frozen=True)
class Reader:
    markers: tuple[str, ...]
    """A module that has one of these parts is quantized."""
    read: Callable[[Parts], Tensor]


def count_groups(length: int, size: int | None) -> int:
    return -(-length // (size or length))


def count_words(fields: int, bits: int) -> int:
    return count_groups(fields * bits, 32)
