"""The operations that the forward pass is written against."""

from typing import Literal, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from jaxconv.families.architecture import Attention, Norm

Function = Literal[
    "silu", "gelu", "gelu_tanh", "relu", "sigmoid", "tanh", "cos", "sin", "exp", "log"
]


class Arithmetic(Protocol):
    """Values combine elementwise with each other and with numbers."""

    def __add__(self, other: Self | float, /) -> Self: ...

    def __mul__(self, other: Self | float, /) -> Self: ...


Value = TypeVar("Value", bound=Arithmetic)


class Ops(Protocol[Value]):
    """A value has a row of channels for each token, or one row that serves for all of them.

    An instance belongs to one layer, or to the model outside its layers. Module names are
    relative to that.
    """

    def constant(self, row: NDArray[np.float32]) -> Value: ...

    def positions(self) -> Value:
        """Each token's position, as one channel."""

    def length(self) -> Value:
        """The number of tokens so far, the new ones included."""

    def apply(self, function: Function, x: Value) -> Value: ...

    def linear(self, x: Value, module: str) -> Value: ...

    def norm(self, x: Value, module: str, norm: Norm) -> Value: ...

    def rope(
        self, query: Value, key: Value, cos: Value, sin: Value, attention: Attention
    ) -> tuple[Value, Value]:
        """Apply the head norm, if any, then turn each head's two halves by the angles given.

        `cos` and `sin` have a channel for each of the RoPE's channels.
        """

    def attend(self, query: Value, key: Value, value: Value, attention: Attention) -> Value:
        """Add the keys and values to the layer's cache, and attend over it."""
