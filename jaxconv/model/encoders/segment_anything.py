"""Segment Anything's encoder, with the layers that DeepSeek-VL puts after it."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from jaxconv.families.architecture import Mlp, Norm
from jaxconv.model.encoders import grids
from jaxconv.model.encoders.ops import Array, EncoderOps, Sweep, Weight
from jaxconv.model.encoders.transformer import Bias, Names, Transformer


@dataclass(frozen=True)
class Sizes:
    layers: int = 12
    width: int = 768
    heads: int = 12
    window: int = 14
    whole: tuple[int, ...] = (2, 5, 8, 11)
    """The layers that have no window."""
    necks: tuple[int, ...] = (256, 512, 1024)


SIZES = Sizes()
OUTPUT_SIDE = 24
_PATCH, _NORM = 16, Norm(1e-6, centred=True)


def encode(ops: EncoderOps, scope: str, tiles: Array, size: int) -> Array:
    side, width, window = grids.grid_side(size, _PATCH), SIZES.width, SIZES.window
    mlp, names = Mlp(4 * width, "gelu", gated=False), Names(up="mlp.lin1", down="mlp.lin2")
    body = Transformer(f"{scope}.blocks", SIZES.layers, width, SIZES.heads, mlp, _NORM, names=names)

    def within(square: int, index: int, x: Array) -> Array:
        bias = _offsets(ops, f"{scope}.blocks.{index}.attn", square, body.head_dim)
        return replace(body, tokens=square**2).attention(ops, index, x, bias=bias)

    def attention(index: int, x: Array) -> Array:
        if index in SIZES.whole:
            return within(side, index, x)
        count, spare = -(-side // window), (0, -side % window)
        x = ops.pad(x.reshape(-1, side, side, width), (0, 0), spare, spare, (0, 0))
        x = within(window, index, grids.neighbours(x, count * window, window, width))
        x = x.reshape(-1, count, count, window, window, width).transpose(0, 1, 3, 2, 4, 5)
        return x.reshape(-1, count * window, count * window, width)[:, :side, :side].reshape(
            -1, width
        )

    x = grids.embed_patches(ops, tiles, f"{scope}.patch_embed.proj", width, side, _PATCH)
    x = x + ops.table(f"{scope}.pos_embed", 1, side, side, width).reshape(-1, width)
    states = [x.reshape(-1, width)]
    for index in range(SIZES.layers):
        states.append(body.layer(ops, index, states[-1], attention))
    early = _neck(ops, scope, "neck_hd", states[1 + SIZES.whole[0]], side)
    early = early * ops.table(f"{scope}.hd_alpha_downsamples", 1)
    # What follows the necks is linear, so their sum can go through it once.
    x = _neck(ops, scope, "neck", states[-1], side) + early
    large = OUTPUT_SIDE * 2 ** (len(SIZES.necks) - 1)
    x = grids.resized(ops, x.transpose(0, 3, 1, 2), side, large, "linear")
    x = x.reshape(-1, SIZES.necks[0], large, large)
    for index, (old, new) in enumerate(pairwise(SIZES.necks)):
        kernel = Weight(f"{scope}.downsamples.{index}.weight", (new, old, 3, 3))
        x = ops.convolve(x, kernel, Sweep((2, 2), (1, 1)))
    return x.transpose(0, 2, 3, 1)


def _neck(ops: EncoderOps, scope: str, name: str, x: Array, side: int) -> Array:
    scope, width = f"{scope}.{name}", SIZES.necks[0]
    x = ops.product(x, Weight(f"{scope}.0.weight", (width, SIZES.width, 1, 1)))
    x = ops.norm(x, f"{scope}.1", width, _NORM).reshape(-1, side, side, width)
    kernel = Weight(f"{scope}.2.weight", (width, width, 3, 3))
    x = ops.convolve(x.transpose(0, 3, 1, 2), kernel, Sweep(padding=(1, 1)))
    return ops.norm(x.transpose(0, 2, 3, 1), f"{scope}.3", width, _NORM)


def _offsets(ops: EncoderOps, scope: str, side: int, channels: int) -> Bias:
    """A query also meets a learnt key for each offset down, and one for each offset across."""
    offsets = np.arange(side)[:, None] - np.arange(side) + side - 1
    down, across = (
        ops.table(f"{scope}.rel_pos_{axis}", 2 * side - 1, channels)
        .take(offsets, 0)
        .transpose(0, 2, 1)
        for axis in "hw"
    )

    def bias(queries: Array) -> Array:
        grid = queries.reshape(-1, side, side, channels)
        rows = (grid @ down).reshape(-1, side**2, side, 1)
        columns = (grid.transpose(0, 2, 1, 3) @ across).transpose(0, 2, 1, 3)
        return (rows + columns.reshape(-1, side**2, 1, side)).reshape(-1, side**2, side**2)

    return bias
