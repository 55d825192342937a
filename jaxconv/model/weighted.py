"""Rounding with a guess at which columns matter: those that the norm before them amplifies."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from jaxconv.families import architecture as parts
from jaxconv.model.model import Model, vector_values
from jaxconv.model.rounded import grid_of
from jaxconv.model.tensor import Bytes, Decoder, Shared, Tensor
from jaxconv.scheme import Scheme

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights

_NORMS = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj"), parts.ATTENTION_NORM),
    **dict.fromkeys(("gate_proj", "up_proj"), parts.MLP_NORM),
}


def weighted(model: Model, module: str, scheme: Scheme) -> Tensor | None:
    """A view that decodes to codes in `scheme`. None if no norm feeds the matrix."""
    tensor, norm = model.weights[module], parts.FINAL_NORM
    if module != parts.HEAD:
        scope, name = ".".join(module.split(".")[:2]), module.rpartition(".")[2]
        norm = f"{scope}.{_NORMS.get(name)}"
    if norm not in model.weights:
        return None
    decoder = _Weighted(tensor.decoder, scheme, tensor.columns)
    gains = Shared(_Gains(model.weights[norm], tensor.columns), 1)
    shared = (*tensor.shared, gains)
    return replace(tensor, decoder=decoder, shared=shared, has_codes=True, regrouped=None)


@dataclass(frozen=True)
class _Gains:
    norm: Tensor
    width: int
    dtype: str = "float32"

    def read(self, start: int, stop: int, out: Bytes) -> None:
        out.view(np.float32)[:] = vector_values(self.norm)


@dataclass(frozen=True)
class _Weighted:
    inner: Decoder
    scheme: Scheme
    span: int

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.quantized import dense
        from jaxconv_kernels.search import importance_of_gains, quick_search

        weights, importance = dense(self.inner(*planes[:-1])), importance_of_gains(planes[-1])
        return quick_search(weights, grid_of(self.scheme, self.span), importance)
