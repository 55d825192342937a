"""BigVGAN, which turns a spectrogram into sound. Values are [1, channels, 1, samples]."""

import math
import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from jaxconv.families.config import Config
from jaxconv.model.encoders.codes_to_mel import BINS
from jaxconv.model.encoders.ops import Array, EncoderOps, Sweep, Weight
from jaxconv.model.encoders.parts import Context, Encoder, Input, require

_SCOPE = "token2wav.code2wav_bigvgan_model"
_DEFAULTS = {
    "resblock_kernel_sizes": [3, 7, 11],
    "resblock_dilation_sizes": [[1, 3, 5]] * 3,
    "upsample_rates": [5, 3, 2, 2, 2, 2],
    "upsample_kernel_sizes": [11, 7, 4, 4, 4, 4],
}
_SAMPLES_A_FRAME, _QUIETEST = 240, 115
# Kaiser's low-pass filter for half the band, with a transition of 0.3 on each side.
_BETA = 0.1102 * (2.285 * 5 * math.pi * 1.2 + 7.95 - 8.7)
_TAPS = np.kaiser(12, _BETA) * np.sinc((np.arange(12) - 5.5) / 2)
_TAPS /= _TAPS.sum()


def encoder(context: Context, *path: str) -> Encoder:
    config = context.config(*path, **_DEFAULTS)
    require(config, mel_dim=BINS)
    rates, sizes = _sizes(config, "upsample_rates"), _sizes(config, "resblock_kernel_sizes")
    if math.prod(rates) != _SAMPLES_A_FRAME:
        raise config.error("upsample_rates", f"must multiply to {_SAMPLES_A_FRAME}")
    steps = list(
        zip(rates, map(int, config.numbers("upsample_kernel_sizes", len(rates))), strict=True)
    )
    key = "resblock_dilation_sizes"
    dilations = [_sizes(Config({key: own}), key) for own in config.sequence(key)]
    if len(dilations) != len(sizes):
        raise config.error(key, "needs a list for each kernel size")

    def forward(ops: EncoderOps, mel: Array) -> list[Array]:
        layers, width = _Layers(ops), config.size("upsample_initial_channel", 1536)
        decibels = mel.reshape(1, BINS, 1, -1) * (20 / math.log(10)) + -20
        x = layers.convolve(layers.clip(decibels * (2 / _QUIETEST) + 1), "conv_pre", width, BINS, 7)
        for stage, (rate, size) in enumerate(steps):
            x, width = layers.stretch(x, f"ups.{stage}.0", width, rate, size), width // 2
            branches = (
                layers.residual(x, f"resblocks.{stage * len(sizes) + index}", width, *own)
                for index, own in enumerate(zip(sizes, dilations, strict=True))
            )
            x = reduce(operator.add, branches) * (1 / len(sizes))
        x = layers.snake(x, "activation_post", width)
        return [layers.clip(layers.convolve(x, "conv_post", 1, width, 7, bias=False)).reshape(-1)]

    return Encoder("bigvgan", [Input("generated_mel", (1, BINS, -1))], forward, 4, ["waveform"])


def _sizes(config: Config, key: str) -> list[int]:
    return list(map(int, config.numbers(key, max(len(config.sequence(key)), 1))))


@dataclass(frozen=True)
class _Layers:
    ops: EncoderOps

    def clip(self, x: Array) -> Array:
        return x + self.ops.apply("relu", x + -1) * -1 + self.ops.apply("relu", x * -1 + -1)

    def convolve(
        self,
        x: Array,
        name: str,
        rows: int,
        columns: int,
        size: int,
        dilation: int = 1,
        bias: bool = True,
    ) -> Array:
        kernel = Weight(f"{_SCOPE}.{name}.weight", (rows, columns, size), bias)
        sweep = Sweep(padding=(0, (size - 1) * dilation // 2), dilation=(1, dilation))
        return self.ops.convolve(x, kernel, sweep)

    def residual(self, x: Array, scope: str, width: int, size: int, dilations: list[int]) -> Array:
        for index, dilation in enumerate(dilations):
            inner = x
            for half, own in enumerate((dilation, 1)):
                inner = self.snake(inner, f"{scope}.activations.{2 * index + half}", width)
                name = f"{scope}.convs{half + 1}.{index}"
                inner = self.convolve(inner, name, width, width, size, own)
            x = x + inner
        return x

    def stretch(self, x: Array, name: str, width: int, rate: int, size: int) -> Array:
        """A transposed convolution: each sample makes `size` of them, and those overlap."""
        ops, new, count = self.ops, width // 2, -(-size // rate)
        kernel = Weight(f"{_SCOPE}.{name}.weight", (width, new, size), transposed=True)
        made = ops.product(x.transpose(0, 2, 3, 1), kernel).reshape(-1, new, size)
        made = ops.pad(made.transpose(1, 0, 2), (0, 0), (0, 0), (0, -size % rate))
        shifted = (
            ops.pad(made[:, :, n * rate : (n + 1) * rate], (0, 0), (n, count - n), (0, 0))
            for n in range(count)
        )
        x, cut = reduce(operator.add, shifted).reshape(1, new, 1, -1), (size - rate) // 2
        bias = ops.table(f"{_SCOPE}.{name}.bias", new).reshape(-1, 1, 1)
        return x[:, :, :, cut : size - cut - (count + 1) * rate] + bias

    def snake(self, x: Array, name: str, width: int) -> Array:
        """At twice the rate, so that the harmonics which it makes can be filtered out."""
        ops, padded = self.ops, self._held(x, 3, 3)
        even = ops.filter(padded[:, :, :, :-1], width, list(2 * _TAPS[11::-2]))
        odd = ops.filter(padded[:, :, :, 1:], width, list(2 * _TAPS[10::-2]))
        x = ops.concat([even, odd], 2).transpose(0, 1, 3, 2).reshape(1, width, 1, -1)
        alpha, beta = (
            ops.table(f"{_SCOPE}.{name}.act.{each}", width).reshape(-1, 1, 1)
            for each in ("alpha", "beta")
        )
        wave = ops.apply("sin", x * ops.apply("exp", alpha))
        x = x + wave * wave * ops.apply("exp", beta * -1)
        return ops.filter(self._held(x, 5, 6), width, list(_TAPS), stride=2)

    def _held(self, x: Array, before: int, after: int) -> Array:
        return self.ops.concat([*[x[:, :, :, :1]] * before, x, *[x[:, :, :, -1:]] * after], 3)
