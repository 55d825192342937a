"""GGML's block types. Each function takes the bytes of whole blocks, as [blocks, size]."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.words import centre


def decode(kind: str, rows: jax.Array, block_bytes: int) -> Quantized:
    """Rows of bytes in the type that GGML calls `kind`."""
    flat = _DECODERS[kind](rows.reshape(-1, block_bytes))
    codes, scale, offset = materialize((flat.codes, flat.scale, flat.offset))
    scale = scale.reshape(len(rows), -1)
    offset = None if offset is None else offset.reshape(scale.shape)
    return replace(flat, codes=codes.reshape(*scale.shape, -1), scale=scale, offset=offset)


def _q4_0(blocks: jax.Array) -> Quantized:
    return Quantized(centre(_layers(blocks[:, 2:], 4, 16), 4), _half(blocks, 0), None, 4)


def _q4_1(blocks: jax.Array) -> Quantized:
    return _above(_layers(blocks[:, 4:], 4, 16), _float(blocks, 0), _float(blocks, 2), 4)


def _q5_0(blocks: jax.Array) -> Quantized:
    return Quantized(centre(_five_bits(blocks, 2), 5), _half(blocks, 0), None, 5)


def _q5_1(blocks: jax.Array) -> Quantized:
    return _above(_five_bits(blocks, 4), _float(blocks, 0), _float(blocks, 2), 5)


def _q8_0(blocks: jax.Array) -> Quantized:
    return Quantized(blocks[:, 2:].astype(jnp.int8), _half(blocks, 0), None, 8)


def _q2_k(blocks: jax.Array) -> Quantized:
    scale = _float(blocks, 80) * (blocks[:, :16] & 15)
    least = -_float(blocks, 82) * (blocks[:, :16] >> 4)
    return _above(_layers(blocks[:, 16:80], 2, 32), scale, least, 2)


def _q3_k(blocks: jax.Array) -> Quantized:
    fields = _join(_layers(blocks[:, 32:96], 2, 32), _layers(blocks[:, :32], 1, 32), 2)
    low, high = _layers(blocks[:, 96:104], 4, 8), _layers(blocks[:, 104:108], 2, 4)
    steps = centre(_join(low, high, 4), 6).reshape(-1, 16)
    return Quantized(centre(fields, 3), _float(blocks, 108) * steps, None, 3)


def _q4_k(blocks: jax.Array) -> Quantized:
    return _above(_layers(blocks[:, 16:], 4, 32), *_six_bit_grids(blocks), 4)


def _q5_k(blocks: jax.Array) -> Quantized:
    fields = _join(_layers(blocks[:, 48:], 4, 32), _layers(blocks[:, 16:48], 1, 32), 4)
    return _above(fields, *_six_bit_grids(blocks), 5)


def _q6_k(blocks: jax.Array) -> Quantized:
    fields = _join(_layers(blocks[:, :128], 4, 64), _layers(blocks[:, 128:192], 2, 32), 4)
    scale = _float(blocks, 208) * blocks[:, 192:208].astype(jnp.int8)
    return Quantized(centre(fields, 6), scale, None, 6)


def _layers(data: jax.Array, bits: int, run: int) -> jax.Array:
    """Fields in order. Each `run` of bytes gives its lowest `bits`, then the next, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return data.reshape(len(data), -1, 1, run) >> shifts & np.uint8(2**bits - 1)


def _join(low: jax.Array, high: jax.Array, low_bits: int) -> jax.Array:
    low, high = materialize((low, high))
    return low.reshape(len(low), -1) | high.reshape(len(low), -1) << low_bits


def _five_bits(blocks: jax.Array, start: int) -> jax.Array:
    """Four bytes of highest bits, then the nibbles."""
    word = materialize(_unsigned(blocks, start, 4))[..., None]
    high = (word >> np.arange(32, dtype=np.uint32).reshape(2, 16) & 1).astype(jnp.uint8)
    return _layers(blocks[:, start + 4 :], 4, 16)[:, 0] | high << 4


def _six_bit_grids(blocks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The scale and least value of eight sub-blocks. The last four lie in two pieces each."""

    def steps(first: jax.Array, nibbles: jax.Array) -> jax.Array:
        return materialize(jnp.concatenate([first & 63, first >> 6 << 4 | nibbles], axis=1))

    rest = blocks[:, 12:16]
    scale, least = steps(blocks[:, 4:8], rest & 15), steps(blocks[:, 8:12], rest >> 4)
    return _float(blocks, 0) * scale, -_float(blocks, 2) * least


def _above(fields: jax.Array, scale: jax.Array, least: jax.Array, bits: int) -> Quantized:
    """Weights equal to `least + fields * scale`."""
    return Quantized(centre(fields, bits), scale, least + 2 ** (bits - 1) * scale, bits)


def _unsigned(blocks: jax.Array, start: int, size: int) -> jax.Array:
    """[blocks, 1]. Shifts are many times faster than a bitcast that changes the width."""
    data = blocks[:, start : start + size].astype(f"uint{8 * size}")
    return sum((data[:, i : i + 1] << 8 * i for i in range(1, size)), data[:, :1])


def _half(blocks: jax.Array, start: int) -> jax.Array:
    return lax.bitcast_convert_type(_unsigned(blocks, start, 2), jnp.float16)


def _float(blocks: jax.Array, start: int) -> jax.Array:
    return materialize(_half(blocks, start).astype(jnp.float32))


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
