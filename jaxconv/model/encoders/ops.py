"""The operations that encoders are written against: the decoder's, and those on whole arrays.

An encoder names each weight and its shape where it uses it, and so needs no list of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import ArrayLike

from jaxconv.families.architecture import Norm
from jaxconv.model.ops import Function


class Array(Protocol):
    """As in NumPy. One axis may have a length that is known only when the encoder runs."""

    def __add__(self, other: "Array | float", /) -> "Array": ...

    def __mul__(self, other: "Array | float", /) -> "Array": ...

    def __matmul__(self, other: "Array", /) -> "Array": ...

    def __getitem__(self, slices: slice | tuple[slice, ...], /) -> "Array": ...

    def reshape(self, *shape: int) -> "Array": ...

    def transpose(self, *axes: int) -> "Array": ...

    def mean(self, axis: int, *, keepdims: bool) -> "Array": ...

    def take(self, indices: Any, axis: int) -> "Array": ...


@dataclass(frozen=True)
class Weight:
    name: str
    """The tensor's plain name."""
    shape: tuple[int, ...]
    bias: bool = False
    transposed: bool = False
    """Whether its first axis is that of the inputs."""

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")


@dataclass(frozen=True)
class Sweep:
    """How a kernel moves. Each pair is for the height and the width."""

    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)
    depthwise: bool = False


class EncoderOps(ABC):
    def linear(self, x: Array, module: str, rows: int, columns: int, *, bias: bool = True) -> Array:
        return self.product(x, Weight(f"{module}.weight", (rows, columns), bias))

    def norm(self, x: Array, module: str, width: int, norm: Norm) -> Array:
        return self.normalize(x, Weight(f"{module}.weight", (width,), norm.centred), norm)

    @abstractmethod
    def constant(self, values: ArrayLike) -> Array:
        """Of floats."""

    @abstractmethod
    def table(self, name: str, *shape: int) -> Array:
        """A tensor that is used as it is, and so stays in floats."""

    @abstractmethod
    def apply(self, function: Function, x: Array) -> Array: ...

    @abstractmethod
    def product(self, x: Array, weight: Weight) -> Array:
        """Both `x` and the weight are taken as matrices with a column for each input."""

    @abstractmethod
    def normalize(self, x: Array, gain: Weight | None, norm: Norm) -> Array:
        """Over the last axis."""

    @abstractmethod
    def convolve(self, x: Array, kernel: Weight, sweep: Sweep) -> Array:
        """`x` is [batch, channels, height, width]. A kernel of three axes has a height of one."""

    @abstractmethod
    def filter(self, x: Array, channels: int, taps: Sequence[float], stride: int = 1) -> Array:
        """Convolve each channel along the width, with no padding."""

    @abstractmethod
    def softmax(self, x: Array, axis: int) -> Array: ...

    @abstractmethod
    def concat(self, arrays: Sequence[Array], axis: int) -> Array: ...

    @abstractmethod
    def pad(self, x: Array, *widths: tuple[int, int]) -> Array:
        """With zeros, before and after each axis."""

    @abstractmethod
    def split(self, x: Array, axis: int, size: int) -> Array:
        """The last axis, which is `axis`, becomes two, of which the second has `size`."""

    @abstractmethod
    def indices(self, x: Array) -> Array:
        """A column of floats that counts along the first axis."""

    @abstractmethod
    def floats(self, integers: Array) -> Array: ...
