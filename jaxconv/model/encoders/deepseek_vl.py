"""DeepSeek-VL: SigLIP, alone or beside Segment Anything's encoder at a higher resolution."""

import numpy as np

from jaxconv.families.architecture import Mlp, Norm
from jaxconv.families.config import Config
from jaxconv.model.encoders import grids, segment_anything
from jaxconv.model.encoders.ops import Array, EncoderOps
from jaxconv.model.encoders.parts import Context, Parts, Pictures, Tokens, require
from jaxconv.model.encoders.transformer import Transformer, gelu_mlp

# The maker's code has these, and a config only names one: patch, layers, width, heads, MLP.
TOWERS = {
    "siglip_large_patch16_384": (16, 24, 1024, 16, 4096),
    "siglip_so400m_patch14_384": (14, 27, 1152, 16, 4304),
}
_PARAMETERS = ("vision_config", "params")
_SPARE = r"vision_model\.((high|low)_layer_norm|.*\.attn_pool)\."


def read(context: Context) -> Parts:
    kinds = {"CLIPVisionTower": False, "HybridVisionTower": True}
    hybrid, hidden = context.config("vision_config").choice("cls", kinds), context.hidden
    aligner = context.config("aligner_config", "params")
    require(aligner, projector_type="low_high_hybrid_split_mlp_gelu" if hybrid else "mlp_gelu")
    require(context.config(*_PARAMETERS), concat_type="tuple")
    later = [hidden] * min(aligner.size("depth", 1), 8)
    low = context.config(*_PARAMETERS, *["low_res_cfg"] * hybrid)
    high = context.config(*_PARAMETERS, "high_res_cfg") if hybrid else low
    size, low_size = high.size("image_size", 336), low.size("image_size", 336)
    patch, layers, width, heads, inner = low.choice("model_name", TOWERS)
    last, side = low.size("select_layer", -2, least=-layers), grids.grid_side(low_size, patch)
    scope = f"vision_model{'.vision_tower_low' * hybrid}.vision_tower"
    layers = min(layers, last if last > 0 else layers + last + 1)
    mlp, norm = Mlp(inner, "gelu", gated=False), Norm(1e-6, centred=True)
    body = Transformer(f"{scope}.blocks", layers, width, heads, mlp, norm, side**2)
    if hybrid:
        require(high, model_name="sam_b_downsample")
        if side != segment_anything.OUTPUT_SIDE:
            raise low.error("image_size", "gives the two towers different numbers of tokens")

    def coarse(ops: EncoderOps, tiles: Array) -> Array:
        x = _normalized(ops, tiles, low)
        x = grids.embed_patches(ops, x, f"{scope}.patch_embed.proj", width, side, patch)
        x = (x + ops.table(f"{scope}.pos_embed", 1, side**2, width)).reshape(-1, width)
        return ops.norm(body.run(ops, x), f"{scope}.norm", width, norm)

    def encode(ops: EncoderOps, tiles: Array) -> Array:
        if not hybrid:
            return gelu_mlp(ops, coarse(ops, tiles), "aligner.layers", 0, width, *later)
        small = grids.resized(ops, tiles, size, low_size, "linear")
        sharp = "vision_model.vision_tower_high.vision_tower"
        towers = {
            "high": segment_anything.encode(ops, sharp, _normalized(ops, tiles, high), size),
            "low": coarse(ops, small.reshape(-1, 3, low_size, low_size)),
        }
        both = [
            ops.linear(x, f"aligner.{n}_up_proj", hidden // 2, width) for n, x in towers.items()
        ]
        x = ops.concat(both, 1)
        return gelu_mlp(ops, ops.apply("gelu", x), "aligner.layers", 1, *later) if later[1:] else x

    colours = context.colours(*(((0, 0, 0), (1, 1, 1)) if hybrid else (grids.HALF, grids.HALF)))
    pictures = Pictures(size, *colours, Tokens(context.token("<image_placeholder>")), "pad")
    return Parts([grids.whole_picture(size, hidden, encode)], pictures, spare=_SPARE)


def _normalized(ops: EncoderOps, tiles: Array, config: Config) -> Array:
    if not (config.has("pixel_mean") and config.has("pixel_std")):
        return tiles
    mean = np.reshape(config.numbers("pixel_mean", 3, zero=True), (3, 1, 1))
    deviation = np.reshape(config.numbers("pixel_std", 3), (3, 1, 1))
    return (tiles + ops.constant(-mean)) * ops.constant(1 / deviation)
