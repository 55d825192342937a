"""A checkpoint's tensors under the decoder's own names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD, Architecture
from jaxconv.families.family import Family
from jaxconv.model.tensor import Tensor

Order = NDArray[np.intp]


@dataclass(frozen=True)
class Origin:
    source: str
    """The checkpoint's name for the module, without `.weight`."""
    rows: Sequence[int] | None = None
    """Which of its rows, in which order. None is all of them."""


@dataclass(frozen=True)
class Modules:
    """A model's tensors: all that is needed to choose their schemes and lay them out."""

    weights: Mapping[str, Tensor]
    """By module name, such as `layers.0.mlp.up_proj`, in the order of the forward pass."""
    biases: Mapping[str, Tensor]
    origins: Mapping[str, Origin]
    row_orders: Mapping[str, Order] = field(default_factory=dict)
    """Modules reordered since binding: row i is the origin's row `order[i]`."""
    column_orders: Mapping[str, Order] = field(default_factory=dict)
    """Likewise for columns."""
    gathered: frozenset[str] = frozenset()
    """Those of `column_orders` whose input the forward pass must reorder to match."""

    @property
    def tied(self) -> bool:
        return self.weights[HEAD] is self.weights[EMBEDDING]

    def gain(self, norm: str) -> NDArray[np.float32]:
        return vector_values(self.weights[norm])

    def bias(self, module: str) -> NDArray[np.float32] | None:
        return vector_values(self.biases[module]) if module in self.biases else None

    def bias_or_zeros(self, module: str) -> NDArray[np.float32]:
        bias = self.bias(module)
        return np.zeros(self.weights[module].rows, np.float32) if bias is None else bias

    def input_order(self, module: str) -> Order | None:
        return self.column_orders[module] if module in self.gathered else None


@dataclass(frozen=True, kw_only=True)
class Model(Modules):
    family: Family
    architecture: Architecture


def vector_values(tensor: Tensor) -> NDArray[np.float32]:
    if tensor.dtype:
        values = tensor.read(0, tensor.rows)[0].astype(np.float32).reshape(-1)
    else:
        from jaxconv.model.loading import load  # imports JAX

        values = np.asarray(load(tensor))
    if not np.isfinite(values).all():
        raise not_finite(tensor)
    return values


def not_finite(tensor: Tensor) -> JaxconvError:
    return JaxconvError(f"tensor {tensor.name} holds a NaN or an infinity")
