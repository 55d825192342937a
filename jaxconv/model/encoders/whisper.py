"""Qwen2.5-Omni's audio encoder: Whisper's, run on each piece of two seconds by itself."""

from jaxconv.families.architecture import Mlp, Norm
from jaxconv.families.llama import ACTIVATIONS
from jaxconv.model.encoders.ops import Array, EncoderOps, Weight
from jaxconv.model.encoders.parts import Context, Encoder, Input, require
from jaxconv.model.encoders.siglip import ATTENTION
from jaxconv.model.encoders.transformer import (
    Names,
    Transformer,
    differences,
    groups_of,
    hiding,
    is_zero,
    sinusoids,
)

_BINS = 128
_SCOPE = "audio_tower"
_NAMES = Names(
    "self_attn_layer_norm", ATTENTION, "self_attn.out_proj", "final_layer_norm", "fc1", "fc2"
)
# Without the second, the runtime cuts a sound off after 30 seconds.
_INPUTS = (Input("input_features", (1, _BINS, -1)), Input("attention_mask", (1, -1, -1)))


def encoder(context: Context, *path: str) -> Encoder:
    config, hidden = context.config(*path, activation_function="gelu"), context.hidden
    require(config, num_mel_bins=_BINS)
    width, piece = config.size("d_model", 1280), config.size("n_window", 100)
    activation = config.choice("activation_function", ACTIVATIONS)
    body = Transformer(
        f"{_SCOPE}.layers",
        config.size("encoder_layers", 32),
        width,
        config.size("encoder_attention_heads", 20),
        Mlp(config.size("encoder_ffn_dim", 5120), activation, gated=False),
        Norm(1e-5, centred=True),
        names=_NAMES,
        biases=(True, False, True),
    )

    def forward(ops: EncoderOps, features: Array, _: Array) -> list[Array]:
        x = features.reshape(_BINS, -1).transpose(1, 0)
        for name, inputs, stride in (("conv1", _BINS, 1), ("conv2", width, 2)):
            kernel = Weight(f"{_SCOPE}.{name}.weight", (width, inputs, 3), bias=True)
            x = ops.apply(
                "gelu", ops.product(_triples(ops, x, inputs, 2 * piece)[::stride], kernel)
            )
        x = x + sinusoids(ops, _in_piece(ops, x, piece), width)
        together = hiding(is_zero(ops, differences(groups_of(ops, ops.indices(x), piece))))
        x = body.run(ops, x, lambda index, rows: body.attention(ops, index, rows, bias=together))
        x = ops.norm((x[:-1:2] + x[1::2]) * 0.5, f"{_SCOPE}.ln_post", width, body.norm)
        return [ops.linear(x, f"{_SCOPE}.proj", hidden, width).reshape(1, -1, hidden)]

    return Encoder("audio", _INPUTS, forward, 2 * piece + 31, ("audio_embeds",))


def _in_piece(ops: EncoderOps, x: Array, piece: int) -> Array:
    return ops.indices(x) + (groups_of(ops, ops.indices(x), piece) + -1) * -piece


def _triples(ops: EncoderOps, x: Array, width: int, piece: int) -> Array:
    """[frames, width, 3]: each frame between its neighbours, or zeros at the ends of a piece."""
    place, padded = _in_piece(ops, x, piece), ops.pad(x, (1, 1), (0, 0))
    before = padded[:-2] * (is_zero(ops, place) * -1 + 1)
    after = padded[2:] * (is_zero(ops, place + (1 - piece)) * -1 + 1)
    return ops.concat([frames.reshape(-1, width, 1) for frames in (before, x, after)], 2)
