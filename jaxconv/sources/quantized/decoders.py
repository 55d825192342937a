"""How the planes of a quantized module become weights, inside a kernel."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights

# signed: one int8 an item. stream: packed along the row. shared: a byte an item, which holds
# other rows' codes too, with a plane of shifts.
CodeLayout = Literal["signed", "stream", "shared"]
# packed: planes of shifts and of words. less_one: likewise, in GPTQ's first format.
ZeroLayout = Literal["signed", "packed", "less_one"]


@dataclass(frozen=True)
class IntegerDecoder:
    """Takes the planes of the codes, then the scales, then those of any zero points."""

    bits: int
    block: int
    span: int
    codes: CodeLayout
    zeros: ZeroLayout | None
    scattered: Literal["natural", "regrouped"] | None = None
    """For scattered groups: floats from each column's group, or codes in the order given."""

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels import scaling, words

        codes, *rest = planes
        columns = rest.pop()[0] if self.scattered else None
        if self.codes == "stream":
            codes = words.unpack_rows(codes, self.bits)
        elif self.codes == "shared":
            codes = words.centre(codes >> rest.pop(0)[:, :1], self.bits)
        scale, zeros = rest.pop(0), None
        if self.zeros == "signed":
            zeros = rest[0]
        elif self.zeros:
            zeros = words.zero_points(
                rest[1:], rest[0], self.bits, less_one=self.zeros == "less_one"
            )

        if columns is not None:
            if self.scattered == "natural":
                return scaling.dequantize_scattered(codes[:, : self.span], scale, zeros, columns)
            codes = scaling.take_columns(codes, columns)
        return scaling.around_zeros(
            codes[:, : scale.shape[1] * self.block], scale, zeros, self.bits
        )


@dataclass(frozen=True)
class ScaledFloats:
    """Takes 8-bit floats, and a scale for each `span` of them."""

    span: int

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.scaling import scale_blocks

        return scale_blocks(*planes)
