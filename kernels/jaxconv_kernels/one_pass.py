"""Rounding and packing in one Pallas kernel. XLA reads the weights twice on a GPU, or more."""

import math
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxconv_kernels import fusion
from jaxconv_kernels.rounding import grid_between, nearest_integers, steps_on_grid

_WEIGHTS_A_PROGRAM, _WARPS = 8192, 4


def available() -> bool:
    """JAX dropped Pallas's Triton back end in 0.12.2."""
    return find_spec("jax.experimental.pallas.triton") is not None


def suits(bits: int, block: int) -> bool:
    """Inside `fusion.jit`. Triton needs powers of two, and NVIDIA's Ampere or a later one."""
    if fusion.platform() != "gpu" or 8 % bits or block < 8 or _WEIGHTS_A_PROGRAM % block:
        return False
    if not available():
        return False
    cards = (device for device in jax.local_devices() if device.platform == "gpu")
    return all("NVIDIA" in c.device_kind and float(c.compute_capability) >= 8 for c in cards)


def round_and_pack(
    blocks: jax.Array, *, bits: int, block: int, symmetric: bool, scale_type: str
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """What `round_to_nearest` and `pack` give for [blocks, block]: bytes, scales and offsets."""
    from jax.experimental import pallas
    from jax.experimental.pallas import triton

    rows, per_byte = math.gcd(len(blocks), _WEIGHTS_A_PROGRAM // block), 8 // bits

    def kernel(source: Any, packed: Any, *numbers: Any) -> None:
        weights = source[...].astype(jnp.float32)
        poison = (weights * 0).sum(-1)  # Triton's minimum and maximum skip a NaN
        low, high = weights.min(-1) + poison, weights.max(-1) + poison
        grid = grid_between(low, high, bits, symmetric, scale_type, hold=_as_is)
        codes = nearest_integers(steps_on_grid(weights, *grid, bits, hold=_as_is))
        fields = (codes + 2 ** (bits - 1)).reshape(rows, -1, per_byte)
        shifts = bits * (per_byte - 1 - lax.broadcasted_iota(jnp.int32, fields.shape, 2))
        packed[...] = (fields << shifts).sum(-1).astype(jnp.uint8)
        for destination, values in zip(numbers, grid, strict=False):
            destination[...] = values

    def by_rows(*rest: int) -> Any:
        return pallas.BlockSpec((rows, *rest), lambda index: (index, *(0 for _ in rest)))

    count = 2 - symmetric
    packed, scale, *offset = pallas.pallas_call(
        kernel,
        grid=(len(blocks) // rows,),
        in_specs=[by_rows(block)],
        out_specs=[by_rows(block // per_byte), *[by_rows()] * count],
        out_shape=[
            jax.ShapeDtypeStruct((len(blocks), block // per_byte), jnp.uint8),
            *[jax.ShapeDtypeStruct((len(blocks),), scale_type)] * count,
        ],
        compiler_params=triton.CompilerParams(num_warps=_WARPS),
    )(blocks)
    return packed, scale, offset[0] if offset else None


def _as_is(values: Any) -> Any:
    return values
