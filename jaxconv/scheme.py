"""How one tensor is stored."""

from dataclasses import dataclass
from typing import Literal

GridKind = Literal["free", "zero point", "ggml", "nested", "peak"]
"""What a format can store of a block's grid: any scale and offset; a scale and the code for zero;
those of GGML's small types, or of its K-quants; or TensorRT-LLM's scale, set by the peak."""


@dataclass(frozen=True)
class Scheme:
    """Integers of 1 to 8 bits with a scale for each block, or floats of 16 or 32 bits.

    A block of 0 is a whole row. Of the fields after `bits`, only the last applies to floats.
    """

    bits: int
    block: int = 0
    symmetric: bool = False
    scale_bits: int = 16
    grid: GridKind = "free"
    bfloat: bool = False
    """Whether 16-bit floats or scales are bfloat16."""

    @property
    def is_float(self) -> bool:
        return self.bits > 8

    @property
    def float_type(self) -> str:
        """That of the weights, or else of the scales."""
        bits = self.bits if self.is_float else self.scale_bits
        return f"{'b' * (self.bfloat and bits == 16)}float{bits}"

    def __str__(self) -> str:
        if self.is_float:
            return self.float_type
        block = f"block {self.block}" if self.block else "one block a row"
        symmetry = "symmetric" if self.symmetric else "asymmetric"
        scales = f"{'bf' if self.bfloat else 'fp'}{self.scale_bits}"
        return f"{self.bits}-bit, {block}, {symmetry}, {scales} scales"
