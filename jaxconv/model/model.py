"""A checkpoint's tensors under the decoder's own names."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD, Architecture
from jaxconv.families.family import Family
from jaxconv.model.tensor import Tensor


@dataclass(frozen=True)
class Model:
    family: Family
    architecture: Architecture
    weights: Mapping[str, Tensor]
    """By module name, such as `layers.0.mlp.up_proj`, in the order of the forward pass."""
    biases: Mapping[str, Tensor]

    @property
    def tied(self) -> bool:
        return self.weights[HEAD] is self.weights[EMBEDDING]

    def gain(self, norm: str) -> NDArray[np.float32]:
        return _vector(self.weights[norm])

    def bias(self, module: str) -> NDArray[np.float32] | None:
        return _vector(self.biases[module]) if module in self.biases else None


def _vector(tensor: Tensor) -> NDArray[np.float32]:
    (stored,) = tensor.read(0, tensor.rows)
    values = stored.astype(np.float32).reshape(-1)
    if not np.isfinite(values).all():
        raise not_finite(tensor)
    return values


def not_finite(tensor: Tensor) -> JaxconvError:
    return JaxconvError(f"tensor {tensor.name} holds a NaN or an infinity")
