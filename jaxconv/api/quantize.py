"""`jaxconv.quantize`, for people who have only an array."""

from collections.abc import Callable
from functools import lru_cache

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxconv.errors import JaxconvError
from jaxconv.recipe import DEFAULT_BITS, DEFAULT_BLOCK, Recipe
from jaxconv.scheme import Scheme
from jaxconv_kernels import fusion
from jaxconv_kernels.faults import grid_faults
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.rounding import round_to_nearest

_Kernel = Callable[[ArrayLike], tuple[Quantized, tuple[jax.Array, jax.Array]]]


def quantize(
    array: ArrayLike,
    *,
    bits: int = DEFAULT_BITS,
    block: int = DEFAULT_BLOCK,
    sym: bool = False,
    scale_bits: int = 16,
) -> Quantized:
    """Quantize blocks along the last axis, exactly as `convert` does."""
    options = {"bits": bits, "block": block, "sym": sym, "scale_bits": scale_bits}
    scheme = Recipe.load(None, options).general.scheme()
    if scheme.is_float:
        raise JaxconvError(f"`bits` must be 1 to 8, not {bits}")
    weights = jnp.asarray(array)
    if weights.dtype not in (jnp.bfloat16, jnp.float16):
        weights = weights.astype(jnp.float32)
    if weights.ndim == 0 or weights.size == 0 or weights.shape[-1] % (block or 1):
        raise JaxconvError(f"blocks of {block} do not fit the last axis of shape {weights.shape}")
    result, (invalid, overflows) = _kernel(scheme, min(d.platform for d in weights.devices()))(
        weights
    )
    if invalid:
        raise JaxconvError("the array holds a NaN or an infinity")
    if overflows:
        raise JaxconvError(f"the array needs a scale too large for {scheme.float_type}")
    return result


@lru_cache(maxsize=64)
def _kernel(scheme: Scheme, platform: str) -> _Kernel:
    def kernel(weights: jax.Array) -> tuple[Quantized, tuple[jax.Array, jax.Array]]:
        result = round_to_nearest(
            weights,
            bits=scheme.bits,
            block=scheme.block or weights.shape[-1],
            symmetric=scheme.symmetric,
            scale_type=scheme.float_type,
        )
        return result, grid_faults(result.scale, result.offset)

    compiled: _Kernel = fusion.jit(kernel, platform)
    return compiled
