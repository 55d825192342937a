"""Signed codes to and from an unpadded stream of unsigned fields, highest bit first."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from jaxconv_kernels.fusion import materialize


def pack(codes: jax.Array, bits: int) -> jax.Array:
    """Bytes holding `codes + 2**(bits-1)`, which must fill a whole number of them.

    They are in order but not flattened, since that would cost a copy.
    """
    fields = codes.astype(jnp.uint8) + np.uint8(2 ** (bits - 1))
    if bits <= 4 and fields.shape[-1] % 2 == 0:
        # Pairing before any flattening shares the loop that computes the codes.
        pairs = fields.reshape(*fields.shape[:-1], -1, 2)
        fields, bits = pairs[..., 0] << bits | pairs[..., 1], 2 * bits
    if bits == 8:
        return fields
    count, size = _group(bits)
    return _regroup(materialize(fields).reshape(-1, count), bits, 8, size)


def unpack(stream: jax.Array, bits: int) -> jax.Array:
    """The int8 codes that `pack` turned into `stream`."""
    count, size = _group(bits)
    fields = _regroup(stream.reshape(-1, size), 8, bits, count) & np.uint8(2**bits - 1)
    return materialize((fields - np.uint8(2 ** (bits - 1))).astype(jnp.int8)).reshape(-1)


def interleave(columns: list[jax.Array]) -> jax.Array:
    """`jnp.stack` on a new last axis, phrased so that a CPU vectorizes the stores."""
    result = columns[0][..., None]
    for index, column in enumerate(columns[1:], 1):
        result = jnp.where(jnp.arange(len(columns)) == index, column[..., None], result)
    return result


def _group(bits: int) -> tuple[int, int]:
    """The fewest codes that fill whole bytes, and those bytes."""
    total = math.lcm(bits, 8)
    return total // bits, total // 8


def _regroup(fields: jax.Array, old_bits: int, new_bits: int, count: int) -> jax.Array:
    """Cut each row of `old_bits`-wide fields into `count` fields of `new_bits`."""

    def aligned(old: int, new: int) -> jax.Array:
        shift = (new + 1) * new_bits - (old + 1) * old_bits
        return fields[:, old] << shift if shift >= 0 else fields[:, old] >> -shift

    def field(new: int) -> jax.Array:
        first, last = new * new_bits // old_bits, ((new + 1) * new_bits - 1) // old_bits
        return reduce(jnp.bitwise_or, (aligned(old, new) for old in range(first, last + 1)))

    return interleave([field(new) for new in range(count)])
