"""The first Qwen-VL, in which learnt queries gather what a vision transformer has seen."""

import math

from jaxconv.families.architecture import Mlp, Norm
from jaxconv.model.encoders import grids
from jaxconv.model.encoders.ops import Array, EncoderOps, Weight
from jaxconv.model.encoders.parts import Context, Parts, Pictures, Tokens
from jaxconv.model.encoders.transformer import Names, Transformer, attend, columns

_NORM = Norm(1e-6, centred=True)
_NAMES = Names("ln_1", ("attn.in_proj",), "attn.out_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
_POOL, _POOL_HEAD = "visual.attn_pool", 128
_TRAINED_SIDE = 16


def read(context: Context) -> Parts:
    config, hidden = context.config("visual"), context.hidden
    size, patch, width = (config.size(key) for key in ("image_size", "patch_size", "width"))
    side, query_side = grids.grid_side(size, patch), math.isqrt(config.size("n_queries", 256))
    if config.size("output_dim", 512) != hidden or hidden % _POOL_HEAD:
        raise config.error("output_dim", f"must be `hidden_size`, and divide by {_POOL_HEAD}")
    body = Transformer(
        "visual.transformer.resblocks",
        config.size("layers"),
        width,
        config.size("heads"),
        Mlp(int(width * config.number("mlp_ratio")), "gelu", gated=False),
        _NORM,
        side**2,
        _NAMES,
        by_head=True,
    )

    def encode(ops: EncoderOps, tiles: Array) -> Array:
        table = ops.table("visual.positional_embedding", _TRAINED_SIDE**2, width)
        x = grids.embed_patches(ops, tiles, "visual.conv1", width, side, patch, bias=False)
        x = x + grids.resized_positions(ops, table, _TRAINED_SIDE, side, width)
        x = body.run(ops, ops.norm(x.reshape(-1, width), "visual.ln_pre", width, _NORM))
        if width != hidden:
            x = ops.linear(x, f"{_POOL}.kv_proj", hidden, width, bias=False)
        x = ops.norm(_pool(ops, x, side, query_side, hidden), "visual.ln_post", hidden, _NORM)
        return ops.product(x, Weight("visual.proj", (hidden, hidden), transposed=True))

    start = config.size("image_start_id")
    marks = Tokens(start + 2, start, start + 1)
    pictures = Pictures(size, *grids.CLIP_COLOURS, marks, prompt="Picture {number}: {}\n")
    return Parts([grids.whole_picture(size, hidden, encode)], pictures)


def _pool(ops: EncoderOps, x: Array, side: int, query_side: int, width: int) -> Array:
    heads, lengths = width // _POOL_HEAD, (query_side**2, side**2, side**2)
    places, queries = (ops.table(f"{_POOL}.{n}", lengths[0], width) for n in ("pos_embed", "query"))
    value = ops.norm(x, f"{_POOL}.ln_kv", width, _NORM).reshape(-1, side**2, width)
    key = value + grids.resized_positions(ops, places, query_side, side, width)
    query = value[:, :1] * 0 + (ops.norm(queries, f"{_POOL}.ln_q", width, _NORM) + places)
    fused = Weight(f"{_POOL}.attn.in_proj_weight", (3 * width, width), bias=True)
    inputs = [
        columns(ops.product(rows, fused), 3, width)[n].reshape(-1, lengths[n], heads, _POOL_HEAD)
        for n, rows in enumerate((query, key, value))
    ]
    mixed = attend(ops, inputs, heads, _POOL_HEAD, lengths[:2])
    return ops.linear(mixed, f"{_POOL}.attn.out_proj", width, width)
