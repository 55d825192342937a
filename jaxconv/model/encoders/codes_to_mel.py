"""Qwen2.5-Omni's diffusion transformer, which turns the talker's codes into a spectrogram.

The runtime runs one graph for each piece of speech, and then another for each step of its solver.
Both work on a pair: with the voice and the codes, and without. The difference guides the result.
"""

import numpy as np

from jaxconv.families.architecture import Norm
from jaxconv.families.config import Config
from jaxconv.model.encoders import transformer, voices
from jaxconv.model.encoders.ops import Array, EncoderOps
from jaxconv.model.encoders.parts import Context, Encoder, Input, require
from jaxconv.model.encoders.transformer import Bias, columns

BINS, _REPEATS = 80, 2
_SCOPE = "token2wav.code2wav_dit_model"
_NORM, _GUIDANCE, _TIME_WIDTH = Norm(1e-6, centred=True), 0.5, 256


def encoders(context: Context, *path: str) -> list[Encoder]:
    usual = {"look_ahead_layers": [10], "look_backward_layers": [0, 20], **voices.DEFAULTS}
    network = _Network(context.config(*path, num_hidden_layers=22, **usual))
    given = (
        Input("cond", (1, -1, BINS)),
        Input("spk", (1, network.speaker)),
        Input("code", (1, -1), integer_limit=network.codes),
    )
    prepared = (
        Input("code_embeds", (2, -1, network.condition)),
        Input("rope", (-1, network.head_dim // 2)),
        Input("mask", (-1, -1)),
    )
    step = (Input("x", (1, -1, BINS)), *prepared, Input("time", (1,)))
    return [
        Encoder("predit", given, network.prepare, 20, [each.name for each in prepared]),
        Encoder("dit", step, network.step, 20, ["mel"]),
    ]


class _Network:
    def __init__(self, config: Config) -> None:
        require(config, mel_dim=BINS, repeats=_REPEATS)
        self.config, self.width = config, config.size("hidden_size", 1024)
        self.heads, self.head_dim = (
            config.size("num_attention_heads", 16),
            config.size("head_dim", 64),
        )
        self.codes, self.code_width = (
            config.size("num_embeds", 8193) + 1,
            config.size("emb_dim", 512),
        )
        self.voice, self.speaker = config.size("enc_dim", 128), config.size("enc_emb_dim", 192)
        self.condition = self.voice + self.code_width + self.speaker

    def prepare(self, ops: EncoderOps, sample: Array, speaker: Array, code: Array) -> list[Array]:
        def pair(x: Array) -> Array:
            return ops.concat([x, x * 0], 0)

        table = ops.table(f"{_SCOPE}.text_embed.codec_embed.weight", self.codes, self.code_width)
        rows = table.take(code.reshape(-1), 0)
        rows = ops.concat([rows] * _REPEATS, 1).reshape(-1, self.code_width)
        codes = ops.concat([rows, rows * 0 + table[:1]], 0).reshape(2, -1, self.code_width)
        summarize = voices.VoiceEncoder(ops, f"{_SCOPE}.input_embed.spk_encoder", self.config)
        voice = summarize(pair(sample.transpose(0, 2, 1).reshape(1, BINS, 1, -1)), BINS, self.voice)
        voice, speaker = (codes[:, :, :1] * 0 + x.reshape(2, 1, -1) for x in (voice, pair(speaker)))

        rates = transformer.plain_frequencies(self.config, "default", self.head_dim)
        blocks = transformer.groups_of(ops, ops.indices(rows), self.config.size("block_size", 24))
        return [
            ops.concat([voice, codes, speaker], 2),
            ops.indices(rows) * ops.constant(rates),
            transformer.differences(blocks),
        ]

    def step(
        self, ops: EncoderOps, mel: Array, given: Array, angles: Array, ahead: Array, time: Array
    ) -> list[Array]:
        config, width = self.config, self.width
        clock = transformer.sinusoids(ops, time.reshape(1, 1) * 1000, _TIME_WIDTH)
        for index, inputs in ((0, _TIME_WIDTH), (2, width)):
            clock = ops.linear(clock, f"{_SCOPE}.time_embed.time_mlp.{index}", width, inputs)
            clock = ops.apply("silu", clock)

        def controls(module: str, count: int) -> list[Array]:
            return columns(ops.linear(clock, module, count * width, width), count, width)

        def adapted(x: Array, shift: Array, scale: Array) -> Array:
            return ops.normalize(x, None, _NORM) * (scale + 1) + shift

        x = ops.concat([ops.concat([mel, mel], 0), given], 2)
        x = ops.linear(x, f"{_SCOPE}.input_embed.proj", width, BINS + self.condition)
        inner = int(width * config.number("ff_mult", 2))
        for index in config.layers():
            scope = f"{_SCOPE}.transformer_blocks.{index}"
            visible = transformer.is_zero(ops, ahead)
            for key, shift in (("look_ahead_layers", -1), ("look_backward_layers", 1)):
                if index in config.sequence(key):
                    visible = visible + transformer.is_zero(ops, ahead + shift)
            own, bias = controls(f"{scope}.attn_norm.linear", 6), transformer.hiding(visible)
            x = x + self._attend(ops, f"{scope}.attn", adapted(x, *own[:2]), angles, bias) * own[2]
            wide = ops.linear(adapted(x, *own[3:5]), f"{scope}.ff.ff.0", inner, width)
            wide = ops.apply("gelu_tanh", wide)
            x = x + ops.linear(wide, f"{scope}.ff.ff.3", width, inner) * own[5]
        x = adapted(x, *reversed(controls(f"{_SCOPE}.norm_out.linear", 2)))
        both = ops.linear(x, f"{_SCOPE}.proj_out", BINS, width).reshape(2, -1, BINS)
        return [both[:1] * (1 + _GUIDANCE) + both[1:] * -_GUIDANCE]

    def _attend(self, ops: EncoderOps, scope: str, x: Array, angles: Array, bias: Bias) -> Array:
        size, inner = self.head_dim, self.heads * self.head_dim
        turn = transformer.turning(ops, ops.concat([angles, angles], 0), 1, size)
        halves = np.arange(size).reshape(-1, 2).T.ravel()
        query, key, value = (ops.linear(x, f"{scope}.to_{n}", inner, self.width) for n in "qkv")
        # Only the first head turns, and it pairs neighbouring channels.
        query, key = (
            ops.concat([turn(rows.take(halves, 1)).reshape(-1, size), rows[:, size:]], 1)
            for rows in (query, key)
        )
        # The pair's second member goes through as further heads.
        inputs = [
            rows.reshape(2, -1, inner).transpose(1, 0, 2).reshape(1, -1, 2 * self.heads, size)
            for rows in (query, key, value)
        ]
        mixed = transformer.attend(ops, inputs, 2 * self.heads, size, (-1, -1), bias, apart=False)
        mixed = mixed.reshape(-1, 2, inner).transpose(1, 0, 2)
        return ops.linear(mixed, f"{scope}.to_out.0", self.width, inner)
