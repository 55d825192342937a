"""Running an encoder in JAX, in float32. Each weight is read when it is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike, NDArray

from jaxconv.families.architecture import Norm
from jaxconv.model.encoders.binding import BoundEncoder
from jaxconv.model.encoders.ops import EncoderOps, Sweep, Weight
from jaxconv.model.jax_ops import FUNCTIONS, standardized
from jaxconv.model.loading import load
from jaxconv.model.ops import Function


def run_encoder(bound: BoundEncoder, inputs: Sequence[ArrayLike]) -> list[NDArray[np.float32]]:
    with jax.default_matmul_precision("highest"):
        outputs = bound.encoder.forward(_JaxOps(bound), *map(jnp.asarray, inputs))
    return [np.asarray(output) for output in outputs]


@dataclass
class _JaxOps(EncoderOps):
    bound: BoundEncoder

    def constant(self, values: ArrayLike) -> Any:
        return jnp.asarray(np.asarray(values, np.float32))

    def table(self, name: str, *shape: int) -> Any:
        return load(self.bound.tables[name])

    def apply(self, function: Function, x: Any) -> Any:
        return FUNCTIONS[function](x)

    def product(self, x: Any, weight: Weight) -> Any:
        matrix = load(self.bound.weights[weight.module])
        result = jnp.inner(x.reshape(-1, matrix.shape[1]), matrix) + self._bias(weight)
        return result.block_until_ready()  # or reading runs ahead, and fills memory

    def normalize(self, x: Any, gain: Weight | None, norm: Norm) -> Any:
        x = standardized(x, norm)
        return x * load(self.bound.weights[gain.module]) + self._bias(gain) if gain else x

    def convolve(self, x: Any, kernel: Weight, sweep: Sweep) -> Any:
        rows, columns, *_, width = kernel.shape
        weights = load(self.bound.weights[kernel.module]).reshape(rows, columns, -1, width)
        return _swept(x, weights, sweep) + jnp.reshape(self._bias(kernel), (-1, 1, 1))

    def filter(self, x: Any, channels: int, taps: Sequence[float], stride: int = 1) -> Any:
        weights = jnp.tile(self.constant(taps), (channels, 1, 1, 1))
        return _swept(x, weights, Sweep((1, stride), depthwise=True))

    def softmax(self, x: Any, axis: int) -> Any:
        return jax.nn.softmax(x, axis)

    def concat(self, arrays: Sequence[Any], axis: int) -> Any:
        return jnp.concatenate(arrays, axis)

    def pad(self, x: Any, *widths: tuple[int, int]) -> Any:
        return jnp.pad(x, widths)

    def split(self, x: Any, axis: int, size: int) -> Any:
        return x.reshape(*x.shape[:axis], -1, size)

    def indices(self, x: Any) -> Any:
        return jnp.arange(len(x), dtype=jnp.float32)[:, None]

    def floats(self, integers: Any) -> Any:
        return integers.astype(jnp.float32)

    def _bias(self, weight: Weight) -> Any:
        return load(self.bound.biases[weight.module]) if weight.bias else 0.0


def _swept(x: jax.Array, weights: jax.Array, sweep: Sweep) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        weights,
        sweep.stride,
        [(side, side) for side in sweep.padding],
        rhs_dilation=sweep.dilation,
        feature_group_count=len(weights) if sweep.depthwise else 1,
    )
