"""GGML's block types. Each function takes whole blocks, as uint16 [blocks, size].

Bytes are worked on in pairs, and parted last. A CPU runs the short loops over a block several
times faster that way, and the parting joins the loop of whatever uses the codes.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.packing import interleave
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.words import centre

_EACH_BYTE = 0x0101


def decode(kind: str, rows: jax.Array, block_bytes: int) -> Quantized:
    """Rows of uint16 in the type that GGML calls `kind`."""
    flat = _DECODERS[kind](rows.reshape(-1, block_bytes // 2))
    scale, offset = materialize((flat.scale, flat.offset))
    scale = scale.reshape(len(rows), -1)
    offset = None if offset is None else offset.reshape(scale.shape)
    return replace(flat, codes=flat.codes.reshape(*scale.shape, -1), scale=scale, offset=offset)


def _q4_0(blocks: jax.Array) -> Quantized:
    return Quantized(_codes(_layers(blocks[:, 1:], 4, 16), 4), _half(blocks, 0), None, 4)


def _q4_1(blocks: jax.Array) -> Quantized:
    return _above(_layers(blocks[:, 2:], 4, 16), _float(blocks, 0), _float(blocks, 1), 4)


def _q5_0(blocks: jax.Array) -> Quantized:
    return Quantized(_codes(_five_bits(blocks[:, 1:]), 5), _half(blocks, 0), None, 5)


def _q5_1(blocks: jax.Array) -> Quantized:
    return _above(_five_bits(blocks[:, 2:]), _float(blocks, 0), _float(blocks, 1), 5)


def _q8_0(blocks: jax.Array) -> Quantized:
    return Quantized(_bytes(blocks[:, 1:]).astype(jnp.int8), _half(blocks, 0), None, 8)


def _q2_k(blocks: jax.Array) -> Quantized:
    steps = _steps(blocks[:, :8])
    scale, least = _float(blocks, 40) * (steps & 15), -_float(blocks, 41) * (steps >> 4)
    return _above(_layers(blocks[:, 8:40], 2, 32), scale, least, 2)


def _q3_k(blocks: jax.Array) -> Quantized:
    fields = _join(_layers(blocks[:, 16:48], 2, 32), _layers(blocks[:, :16], 1, 32), 2)
    steps = _steps(_join(_layers(blocks[:, 48:52], 4, 8), _layers(blocks[:, 52:54], 2, 4), 4))
    return Quantized(_codes(fields, 3), _float(blocks, 54) * centre(steps, 6), None, 3)


def _q4_k(blocks: jax.Array) -> Quantized:
    return _above(_layers(blocks[:, 8:], 4, 32), *_six_bit_grids(blocks), 4)


def _q5_k(blocks: jax.Array) -> Quantized:
    fields = _join(_layers(blocks[:, 24:], 4, 32), _layers(blocks[:, 8:24], 1, 32), 4)
    return _above(fields, *_six_bit_grids(blocks), 5)


def _q6_k(blocks: jax.Array) -> Quantized:
    fields = _join(_layers(blocks[:, :64], 4, 64), _layers(blocks[:, 64:96], 2, 32), 4)
    scale = _float(blocks, 104) * _steps(blocks[:, 96:104]).astype(jnp.int8)
    return Quantized(_codes(fields, 6), scale, None, 6)


def _layers(pairs: jax.Array, bits: int, run: int) -> jax.Array:
    """Fields in order. Each `run` of bytes gives its lowest `bits`, then the next, and so on."""
    runs = pairs.reshape(len(pairs), -1, run // 2)
    layers = [_lowest(runs >> shift, bits) for shift in range(0, 8, bits)]
    return materialize(jnp.concatenate(layers, axis=-1)).reshape(len(pairs), -1)


def _join(low: jax.Array, high: jax.Array, low_bits: int) -> jax.Array:
    return (low.reshape(-1) | high.reshape(-1) << low_bits).reshape(len(low), -1)


def _five_bits(pairs: jax.Array) -> jax.Array:
    """Four bytes of highest bits, then the nibbles."""
    words = materialize(pairs[:, :2]).reshape(-1, 1)
    two = words >> np.arange(0, 16, 2, dtype=np.uint16)
    return _join(_layers(pairs[:, 2:], 4, 16), materialize(_lowest(two & 1 | two << 7, 1)), 4)


def _six_bit_grids(blocks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The scale and least value of eight sub-blocks. The last four lie in two pieces each."""

    def steps(first: jax.Array, nibbles: jax.Array) -> jax.Array:
        last = _lowest(first >> 6, 2) << 4 | _lowest(nibbles, 4)
        return _steps(jnp.concatenate([_lowest(first, 6), last], axis=1))

    rest = blocks[:, 6:8]
    scale, least = steps(blocks[:, 2:4], rest), steps(blocks[:, 4:6], rest >> 4)
    return _float(blocks, 0) * scale, -_float(blocks, 1) * least


def _above(fields: jax.Array, scale: jax.Array, least: jax.Array, bits: int) -> Quantized:
    """Weights equal to `least + fields * scale`."""
    return Quantized(_codes(fields, bits), scale, least + 2 ** (bits - 1) * scale, bits)


def _lowest(pairs: jax.Array, bits: int) -> jax.Array:
    return pairs & np.uint16((2**bits - 1) * _EACH_BYTE)


def _bytes(pairs: jax.Array) -> jax.Array:
    flat = materialize(pairs).reshape(-1)
    return interleave([flat.astype(jnp.uint8), (flat >> 8).astype(jnp.uint8)])


def _codes(fields: jax.Array, bits: int) -> jax.Array:
    return centre(_bytes(fields), bits)


def _steps(pairs: jax.Array) -> jax.Array:
    """The bytes of each block, as [blocks, count]."""
    return materialize(_bytes(pairs)).reshape(len(pairs), -1)


def _half(blocks: jax.Array, index: int) -> jax.Array:
    return lax.bitcast_convert_type(blocks[:, index : index + 1], jnp.float16)


def _float(blocks: jax.Array, index: int) -> jax.Array:
    return materialize(_half(blocks, index).astype(jnp.float32))


_DECODERS: dict[str, Callable[[jax.Array], Quantized]] = {
    "Q4_0": _q4_0,
    "Q4_1": _q4_1,
    "Q5_0": _q5_0,
    "Q5_1": _q5_1,
    "Q8_0": _q8_0,
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": _q4_k,
    "Q5_K": _q5_k,
    "Q6_K": _q6_k,
}
