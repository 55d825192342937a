"""The operations that the forward pass is written against."""

from collections.abc import Callable
from typing import Literal, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from jaxconv.families.architecture import Attention, Experts, Norm

Function = Literal[
    "silu",
    "gelu",
    "gelu_tanh",
    "relu",
    "sigmoid",
    "tanh",
    "cos",
    "sin",
    "exp",
    "log",
    "ceil",
    "sqrt",
    "rsqrt",
    "reciprocal",
]


class Arithmetic(Protocol):
    """Values combine elementwise with each other and with numbers."""

    def __add__(self, other: Self | float, /) -> Self: ...

    def __mul__(self, other: Self | float, /) -> Self: ...


Value = TypeVar("Value", bound=Arithmetic)


class Applies(Protocol[Value]):
    def apply(self, function: Function, x: Value) -> Value: ...


class Ops(Applies[Value], Protocol[Value]):
    """A value has a row of channels for each token, or one row that serves for all of them.

    An instance belongs to one layer, or to the model outside its layers. Module names are
    relative to that.
    """

    def constant(self, row: NDArray[np.float32]) -> Value: ...

    def positions(self, axis: int) -> Value:
        """Each token's position, as one channel. Most models have only axis 0."""

    def length(self) -> Value:
        """The number of tokens so far, the new ones included."""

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

    def experts(
        self, x: Value, scores: Value, experts: Experts, run: Callable[["Ops[Value]", Value], Value]
    ) -> Value:
        """Route by `scores`. `run` is given operations that take MLP names for one expert's."""
