"""Qwen2-VL, whose encoder takes a picture of any size. Its successors vary it."""

from collections.abc import Callable

import numpy as np

from jaxconv.families.architecture import Mlp, Norm
from jaxconv.families.config import Config
from jaxconv.families.llama import activation
from jaxconv.model.encoders.grids import CLIP_COLOURS
from jaxconv.model.encoders.ops import Array, EncoderOps, Weight
from jaxconv.model.encoders.parts import Context, Encoder, Input, Parts, Pictures, Tokens, require
from jaxconv.model.encoders.transformer import (
    Transformer,
    differences,
    gelu_mlp,
    groups_of,
    hiding,
    is_zero,
    plain_frequencies,
    turning,
)

PATCH, MERGE = 14, 2
BLOCKS = "visual.blocks"
_KERNEL = (3, 2, PATCH, PATCH)
_INPUTS = (
    Input("patches", (-1, int(np.prod(_KERNEL)))),
    Input("position_ids", (2, -1), integer_limit=16),
    Input("attention_mask", (1, -1, -1)),
)


def read(context: Context) -> Parts:
    config = context.config("vision_config", hidden_act="quick_gelu")
    width = config.size("embed_dim", 1280)
    mlp = Mlp(int(width * config.number("mlp_ratio", 4)), activation(config), gated=False)
    layers, heads = config.size("depth", 32), config.size("num_heads", 16)
    body = Transformer(BLOCKS, layers, width, heads, mlp, Norm(1e-6, centred=True))
    return Parts([encoder(config, body, context.hidden)], pictures(context, context.config()))


def pictures(context: Context, config: Config, filler: str = "image_token_id") -> Pictures:
    usual = {filler: 151655, "vision_start_token_id": 151652, "vision_end_token_id": 151653}
    marks = Tokens(*(config.size(key, id, least=0) for key, id in usual.items()))
    return Pictures(32 * PATCH, *context.colours(*CLIP_COLOURS), marks, fit="keep")


def encoder(
    config: Config,
    body: Transformer,
    hidden: int,
    window: int = 1,
    windowed: Callable[[int], bool] = lambda index: False,
) -> Encoder:
    """In a `windowed` layer, patches see only their own square of `window` by `window`."""
    require(config, patch_size=PATCH, spatial_merge_size=MERGE, temporal_patch_size=2)
    require(config, in_channels=3)
    width, merged = body.width, body.width * MERGE**2
    rates = np.kron(np.eye(2), plain_frequencies(config, "axial", body.head_dim // 2))

    def forward(ops: EncoderOps, patches: Array, position_ids: Array, _: Array) -> list[Array]:
        places = ops.floats(position_ids).transpose(1, 0)
        turn = turning(ops, places @ ops.constant(rates), body.heads, body.head_dim)
        squares = groups_of(ops, places, window)
        down, across = (is_zero(ops, differences(squares[:, n : n + 1])) for n in (0, 1))
        nearby = hiding(down * across)

        def attention(index: int, x: Array) -> Array:
            return body.attention(ops, index, x, turn, nearby if windowed(index) else None)

        x = ops.product(patches, Weight("visual.patch_embed.proj.weight", (width, *_KERNEL)))
        x = ops.norm(body.run(ops, x, attention), "visual.merger.ln_q", width, body.norm)
        return [
            gelu_mlp(ops, x, "visual.merger.mlp", 0, merged, merged, hidden).reshape(-1, 1, hidden)
        ]

    return Encoder("visual", _INPUTS, forward, 64)
