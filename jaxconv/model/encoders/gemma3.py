"""Gemma 3."""

import math
from dataclasses import replace

from jaxconv.model.encoders.grids import HALF, grid_side, neighbours, whole_picture
from jaxconv.model.encoders.ops import Array, EncoderOps, Weight
from jaxconv.model.encoders.parts import Context, Parts, Pictures, Tokens
from jaxconv.model.encoders.siglip import Siglip

_PROJECTOR = "multi_modal_projector"


def read(context: Context) -> Parts:
    config, hidden = context.config(), context.hidden
    tower = Siglip.read(
        context, "vision_tower", hidden_size=768, num_attention_heads=12, patch_size=16
    )
    step = max(tower.side // math.isqrt(config.size("mm_tokens_per_image", 256)), 1)
    side, width = grid_side(tower.size, tower.patch, step), tower.body.width
    norm = replace(tower.body.norm, centred=False, plus_one=True)
    projection = Weight(
        f"{_PROJECTOR}.mm_input_projection_weight", (width, hidden), transposed=True
    )

    def encode(ops: EncoderOps, tiles: Array) -> Array:
        pooled = neighbours(tower(ops, tiles), side, step, width).mean(3, keepdims=True)
        normed = ops.norm(pooled.reshape(-1, width), f"{_PROJECTOR}.mm_soft_emb_norm", width, norm)
        # The language model's graph scales all its inputs, and these are not to be scaled.
        return ops.product(normed, projection) * (1 / context.model.architecture.embedding_gain)

    usual = {"image": 262144, "boi": 255999, "eoi": 256000}
    marks = Tokens(*(config.size(f"{key}_token_index", id, least=0) for key, id in usual.items()))
    colours = context.colours(HALF, HALF)
    return Parts(
        [whole_picture(tower.size, hidden, encode)],
        Pictures(tower.size, *colours, marks, prompt="\n\n{}\n\n", mutual=True),
        spare=r"vision_tower\.head\.",
    )
