"""Bringing lazy tensors into JAX, a bounded number of rows at a time."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp

from jaxconv.model.tensor import Decoder, Tensor
from jaxconv_kernels import fusion
from jaxconv_kernels.quantized import dense

CHUNK_WEIGHTS = 2**23


def load(tensor: Tensor, start: int = 0, stop: int | None = None) -> jax.Array:
    """Rows `start` to `stop` as float32."""
    planes = tensor.read(start, tensor.rows if stop is None else stop)
    values: jax.Array = _decode(tensor.decoder, tensor.shape[1:])(*planes)
    return values


def row_ranges(tensor: Tensor) -> Iterator[tuple[int, int]]:
    step = max(CHUNK_WEIGHTS // tensor.columns // 8, 1) * 8
    for start in range(0, tensor.rows, step):
        yield start, min(start + step, tensor.rows)


@lru_cache(maxsize=256)
def _decode(decoder: Decoder, row_shape: tuple[int, ...]) -> Any:
    def decode(*planes: jax.Array) -> jax.Array:
        return dense(decoder(*planes)).astype(jnp.float32).reshape(-1, *row_shape)

    return fusion.jit(decode, jax.default_backend())
