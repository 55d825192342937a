"""Qwen2.5-VL: Qwen2-VL with RMS norms, gated MLPs and windows."""

from jaxconv.families.architecture import Mlp, Norm
from jaxconv.families.llama import activation
from jaxconv.model.encoders import qwen2_vl
from jaxconv.model.encoders.parts import Context, Encoder, Parts
from jaxconv.model.encoders.qwen2_vl import BLOCKS, MERGE, PATCH
from jaxconv.model.encoders.transformer import Names, Transformer


def read(context: Context) -> Parts:
    return Parts(
        [encoder(context, (), ("attn.qkv",))], qwen2_vl.pictures(context, context.config())
    )


def encoder(context: Context, path: tuple[str, ...], inputs: tuple[str, ...]) -> Encoder:
    config = context.config(
        *path, "vision_config", hidden_act="silu", fullatt_block_indexes=[7, 15, 23, 31]
    )
    body = Transformer(
        BLOCKS,
        config.size("depth", 32),
        config.size("hidden_size", 3584),
        config.size("num_heads", 16),
        Mlp(config.size("intermediate_size", 3420), activation(config)),
        Norm(1e-6),
        names=Names(inputs=inputs, up="mlp.up_proj", down="mlp.down_proj"),
    )
    window = config.size("window_size", 112, least=MERGE * PATCH) // (MERGE * PATCH) * MERGE
    full = config.sequence("fullatt_block_indexes")
    return qwen2_vl.encoder(config, body, context.hidden, window, lambda index: index not in full)
