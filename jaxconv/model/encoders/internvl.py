"""InternVL, as its makers publish it."""

from jaxconv.families.architecture import Mlp, Norm
from jaxconv.families.llama import activation
from jaxconv.model.encoders import grids
from jaxconv.model.encoders.ops import Array, EncoderOps
from jaxconv.model.encoders.parts import Context, Parts, Pictures, Tokens, require
from jaxconv.model.encoders.transformer import Transformer, gelu_mlp

_EMBEDDINGS, _LAYERS = "vision_model.embeddings", "vision_model.encoder.layers"
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def read(context: Context) -> Parts:
    outer, hidden = context.config(ps_version="v1"), context.hidden
    config = context.config(
        "vision_config", hidden_act="gelu", norm_type="rms_norm", qk_normalization=True
    )
    require(config, num_channels=3)
    require(outer, use_backbone_lora=0)
    trained, patch = config.size("image_size", 224), config.size("patch_size", 14)
    size = outer.size("force_image_size", trained)
    step = max(int(1 / outer.number("downsample_ratio", 0.5)), 1)
    side, trained_side = grids.grid_side(size, patch, step), grids.grid_side(trained, patch)
    width, epsilon = config.size("hidden_size", 3200), config.number("layer_norm_eps", 1e-6)
    stored = config.size("num_hidden_layers", 48)
    last = outer.size("select_layer", -1, least=-stored - 1)
    body = Transformer(
        _LAYERS,
        last if last >= 0 else stored + 1 + last,
        width,
        config.size("num_attention_heads", 25),
        Mlp(config.size("intermediate_size", 12800), activation(config), gated=False),
        Norm(epsilon, config.choice("norm_type", {"rms_norm": False, "layer_norm": True})),
        1 + side**2,
        biases=(config.flag("qkv_bias"),),
        query_key_norm=Norm(epsilon) if config.flag("qk_normalization") else None,
        layer_scales=True,
    )
    swapped, merged = outer.get("ps_version") == "v1", width * step**2

    def encode(ops: EncoderOps, tiles: Array) -> Array:
        table = ops.table(f"{_EMBEDDINGS}.position_embedding", 1, 1 + trained_side**2, width)
        x = grids.embed_patches(ops, tiles, f"{_EMBEDDINGS}.patch_embedding", width, side, patch)
        x = x + grids.resized_positions(ops, table[:, 1:], trained_side, side, width)
        summary = ops.table(f"{_EMBEDDINGS}.class_embedding", 1, 1, width) + table[:, :1]
        x = body.run(ops, ops.concat([x[:, :1] * 0 + summary, x], 1).reshape(-1, width))
        x = grids.neighbours(x.reshape(-1, body.tokens, width)[:, 1:], side, step, width)
        x = (x.transpose(0, 2, 1, 3, 4) if swapped else x).reshape(-1, merged)
        x = ops.norm(x, "mlp1.0", merged, Norm(1e-5, centred=True))
        return gelu_mlp(ops, x, "mlp1", 1, merged, hidden, hidden)

    marks = Tokens(*map(context.token, ("<IMG_CONTEXT>", "<img>", "</img>")))
    return Parts(
        [grids.whole_picture(size, hidden, encode)],
        Pictures(size, *_IMAGENET, marks, prompt="{}\n"),
        spare=rf"{_LAYERS}\.({'|'.join(map(str, range(body.layers, stored)))})\.",
    )
