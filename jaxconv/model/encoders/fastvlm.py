"""FastVLM, whose encoder FastViTHD is convolutions but for its last stages."""

import re
from dataclasses import dataclass

import numpy as np

from jaxconv.families.architecture import Mlp, Norm
from jaxconv.model.encoders.grids import grid_side, whole_picture
from jaxconv.model.encoders.ops import Array, EncoderOps, Sweep, Weight
from jaxconv.model.encoders.parts import Context, Parts, Pictures, Tokens, require
from jaxconv.model.encoders.transformer import Names, Transformer, gelu_mlp

# The maker's code has these: each stage's width and depth, and whether it attends.
STAGES = ((96, 2, False), (192, 12, False), (384, 24, False), (768, 4, True), (1536, 2, True))
_SCOPE = "vision_tower.vision_tower.model"
_HEAD_DIM, _NORM = 32, Norm(1e-5, centred=True)
_NAMES = Names(inputs=("token_mixer.qkv",), output="token_mixer.proj")
_NO_TOKEN = -200


def read(context: Context) -> Parts:
    config, hidden = context.config(mm_projector_type="linear"), context.hidden
    tower = re.fullmatch(r"mobileclip_l_(\d{1,4})", str(config.get("mm_vision_tower")))
    if not tower:
        raise config.error("mm_vision_tower", "is not FastVLM's, such as mobileclip_l_1024")
    require(config, mm_use_im_start_end=False)
    depth = config.choice("mm_projector_type", {f"mlp{n}x_gelu": n for n in (1, 2, 3, 4)})
    size, width = int(tower[1]), 2 * STAGES[-1][0]
    side = grid_side(size, 4, 2 ** (len(STAGES) - 1))

    def encode(ops: EncoderOps, tiles: Array) -> Array:
        x = _FastVit(ops).run(tiles, side).transpose(0, 2, 3, 1)
        return gelu_mlp(ops, x, "mm_projector", 0, width, *[hidden] * depth)

    pictures = Pictures(size, (0, 0, 0), (1, 1, 1), Tokens(_NO_TOKEN), "pad", "{}\n")
    spare = rf"{_SCOPE}\.(head\.|.*\.num_batches_tracked)"
    return Parts([whole_picture(size, hidden, encode)], pictures, spare=spare)


@dataclass(frozen=True)
class _FastVit:
    """Values are [tiles, channels, height, width]."""

    ops: EncoderOps

    def run(self, x: Array, side: int) -> Array:
        ops, width = self.ops, STAGES[0][0]
        x = ops.apply("gelu", self._dense(x, "patch_embed.0.reparam_conv", width, 3, 3, 2))
        x = ops.apply("gelu", self._each(x, "patch_embed.1.reparam_conv", width, 3, 2))
        x = ops.apply("gelu", self._dense(x, "patch_embed.2.reparam_conv", width, width))
        places = (f"network.{index}" for index in range(3 * len(STAGES)))
        for stage, (width, depth, attends) in enumerate(STAGES):
            if stage:
                scope, side = next(places), side // 2
                x = self._each(_doubled(x, width), f"{scope}.proj.0.lkb_reparam", width, 7, 2)
                x = self._dense(ops.apply("gelu", x), f"{scope}.proj.1.reparam_conv", width, width)
                x = ops.apply("gelu", x)
            if attends:
                x = self._each(x, f"{next(places)}.reparam_conv", width, 7)
            scope = next(places)
            for index in range(depth):
                x = self._block(x, scope, index, width, side if attends else None)
        width *= 2
        x = self._each(_doubled(x, width), "conv_exp.reparam_conv", width, 3)
        gate = x.mean(3, keepdims=True).mean(2, keepdims=True)
        gate = ops.apply("relu", self._dense(gate, "conv_exp.se.reduce", width // 16, width))
        gate = ops.apply("sigmoid", self._dense(gate, "conv_exp.se.expand", width, width // 16))
        return ops.apply("gelu", x * gate)

    def _block(self, x: Array, stage: str, index: int, width: int, side: int | None) -> Array:
        """It attends if it is given the grid's side."""
        ops, scope = self.ops, f"{stage}.{index}"

        def vector(name: str) -> Array:
            return ops.table(f"{_SCOPE}.{scope}.convffn.conv.bn.{name}", width).reshape(-1, 1, 1)

        def scale(suffix: str) -> Array:
            return ops.table(f"{_SCOPE}.{scope}.layer_scale{suffix}", width, 1, 1)

        if side:
            sizes = (1, width, width // _HEAD_DIM, Mlp(width, "gelu"), _NORM, side**2)
            body = Transformer(f"{_SCOPE}.{stage}", *sizes, _NAMES, (False,))
            rows = ops.norm(x.transpose(0, 2, 3, 1), f"{_SCOPE}.{scope}.norm", width, _NORM)
            mixed = body.attention(ops, index, rows).reshape(-1, side, side, width)
            x = x + mixed.transpose(0, 3, 1, 2) * scale("_1")
        else:
            x = self._each(x, f"{scope}.token_mixer.reparam_conv", width, 3)
        gain = vector("weight") * ops.apply("rsqrt", vector("running_var") + 1e-5)
        inner = self._each(x, f"{scope}.convffn.conv.conv", width, 7, bias=False) * gain
        inner = inner + (vector("bias") + vector("running_mean") * gain * -1)
        inner = ops.apply("gelu", self._dense(inner, f"{scope}.convffn.fc1", 4 * width, width))
        inner = self._dense(inner, f"{scope}.convffn.fc2", width, 4 * width)
        return x + inner * scale("_2" if side else "")

    def _dense(
        self, x: Array, name: str, rows: int, columns: int, size: int = 1, stride: int = 1
    ) -> Array:
        kernel = Weight(f"{_SCOPE}.{name}.weight", (rows, columns, size, size), True)
        return self.ops.convolve(x, kernel, Sweep((stride, stride), (size // 2, size // 2)))

    def _each(
        self, x: Array, name: str, width: int, size: int, stride: int = 1, bias: bool = True
    ) -> Array:
        kernel = Weight(f"{_SCOPE}.{name}.weight", (width, 1, size, size), bias)
        sweep = Sweep((stride, stride), (size // 2, size // 2), depthwise=True)
        return self.ops.convolve(x, kernel, sweep)


def _doubled(x: Array, width: int) -> Array:
    """For a convolution that makes two channels from each."""
    return x.take(np.arange(width) // 2, 1)
