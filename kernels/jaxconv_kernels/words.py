"""Integers packed lowest bit first, as GPTQ, AWQ, compressed-tensors and ONNX store them."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.packing import interleave


def unpack_rows(stream: jax.Array, bits: int) -> jax.Array:
    """Each row of bytes as int8 codes. A field holds its code plus `2**(bits-1)`."""
    rows, size = len(stream), math.lcm(bits, 8) // 8
    groups = jnp.pad(stream, [(0, 0), (0, -stream.shape[1] % size)]).reshape(-1, size)

    def field(start: int) -> jax.Array:
        byte, shift = divmod(start, 8)
        low = groups[:, byte] >> shift
        return low | groups[:, byte + 1] << 8 - shift if shift + bits > 8 else low

    fields = interleave([field(start) for start in range(0, 8 * size, bits)])
    return materialize(centre(fields, bits)).reshape(rows, -1)


def pack_rows(codes: jax.Array, bits: int) -> jax.Array:
    """The reverse, along the last axis, at 4 or 8 bits. An odd row ends with a field of zero."""
    fields = codes.astype(jnp.uint8) + np.uint8(2 ** (bits - 1))
    if bits == 8:
        return fields
    fields = jnp.pad(fields, [(0, 0)] * (fields.ndim - 1) + [(0, fields.shape[-1] % 2)])
    pairs = fields.reshape(*fields.shape[:-1], -1, 2)
    return pairs[..., 0] | pairs[..., 1] << 4


def centre(fields: jax.Array, bits: int) -> jax.Array:
    """The int8 codes for the lowest `bits` of unsigned fields."""
    masked = fields.astype(jnp.uint8) & np.uint8(2**bits - 1)
    return (masked - np.uint8(2 ** (bits - 1))).astype(jnp.int8)


def zero_points(
    words: Sequence[jax.Array], shifts: jax.Array, bits: int, *, less_one: bool
) -> jax.Array:
    """The code that starts `shifts` bits into each uint32 of `words[0]`, and ends in `words[-1]`.

    `less_one` undoes the subtraction of GPTQ's first format. That was made on whole words where
    fields do not straddle them, so a zero point of 0 has borrowed from its neighbour.
    """
    if 32 % bits:
        fields = words[0] >> shifts | words[-1] << 1 << 31 - shifts
        return centre(fields + np.uint32(less_one), bits)
    ones = np.uint32(0xFFFFFFFF // (2**bits - 1) * less_one)
    return centre((words[0] + ones) >> shifts, bits)
