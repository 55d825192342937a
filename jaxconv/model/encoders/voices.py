"""ECAPA-TDNN, which sums up a sample of a voice. Values are [batch, channels, 1, frames]."""

from dataclasses import dataclass

from jaxconv.families.config import Config
from jaxconv.model.encoders.ops import Array, EncoderOps, Sweep, Weight

DEFAULTS = {
    "enc_channels": [256, 256, 256, 256, 768],
    "enc_kernel_sizes": [5, 3, 3, 3, 1],
    "enc_dilations": [1, 2, 3, 4, 1],
}


@dataclass(frozen=True)
class VoiceEncoder:
    ops: EncoderOps
    scope: str
    config: Config

    def __call__(self, mel: Array, bins: int, outputs: int) -> Array:
        ops, count = self.ops, len(self.config.sequence("enc_channels"))
        lists = (map(int, self.config.numbers(key, max(count, 3))) for key in DEFAULTS)
        (width, *first), *middle, (total, *last) = zip(*lists, strict=True)
        states = [self._delay(mel, "blocks.0", width, bins, *first)]
        for index, (own, *reach) in enumerate(middle, 1):
            states.append(self._residual(states[-1], f"blocks.{index}", own, *reach))
        x = self._delay(ops.concat(states[1:], 1), "mfa", total, total, *last)

        inner = self.config.size("enc_attention_channels", 64)
        context = ops.concat([x, *(x * 0 + each for each in self._moments(x, 1))], 1)
        scores = ops.apply("tanh", self._delay(context, "asp.tdnn", inner, 3 * total))
        shares = ops.softmax(self._convolve(scores, "asp.conv", total, inner), 3)
        shares = shares * ops.apply("reciprocal", shares.mean(3, keepdims=True))
        return self._convolve(ops.concat(self._moments(x, shares), 1), "fc", outputs, 2 * total)

    def _moments(self, x: Array, weights: Array | float) -> list[Array]:
        """The mean and the deviation over time. The weights have a mean of one."""
        mean = (x * weights).mean(3, keepdims=True)
        gap = x + mean * -1
        return [mean, self.ops.apply("sqrt", (gap * gap * weights).mean(3, keepdims=True))]

    def _residual(self, before: Array, scope: str, width: int, size: int, dilation: int) -> Array:
        ops, count = self.ops, self.config.size("enc_res2net_scale", 2)
        inner, part = self.config.size("enc_se_channels", 64), width // count
        x = self._delay(before, f"{scope}.tdnn1", width, width)
        parts = [x[:, :part]]
        for index in range(1, count):
            own = x[:, index * part : (index + 1) * part]
            own, name = own + parts[-1] if index > 1 else own, f"res2net_block.blocks.{index - 1}"
            parts.append(self._delay(own, f"{scope}.{name}", part, part, size, dilation))
        x = self._delay(ops.concat(parts, 1), f"{scope}.tdnn2", width, width)
        gate = self._convolve(x.mean(3, keepdims=True), f"{scope}.se_block.conv1", inner, width)
        gate = self._convolve(ops.apply("relu", gate), f"{scope}.se_block.conv2", width, inner)
        return x * ops.apply("sigmoid", gate) + before

    def _delay(self, x: Array, name: str, *sizes: int) -> Array:
        return self.ops.apply("relu", self._convolve(x, f"{name}.conv", *sizes))

    def _convolve(
        self, x: Array, name: str, rows: int, columns: int, size: int = 1, dilation: int = 1
    ) -> Array:
        reach = range(1, size // 2 * dilation + 1)
        before = [x[:, :, :, step : step + 1] for step in reversed(reach)]
        after = [x[:, :, :, -step - 1 : -step] for step in reach]
        kernel = Weight(f"{self.scope}.{name}.weight", (rows, columns, size), True)
        mirrored = self.ops.concat([*before, x, *after], 3)
        return self.ops.convolve(mirrored, kernel, Sweep(dilation=(1, dilation)))
