"""How one tensor is stored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scheme:
    """Integers of 1 to 8 bits with a scale for each block, or floats of 16 or 32 bits.

    A block of 0 is a whole row. The fields after `bits` mean nothing for floats.
    """

    bits: int
    block: int = 0
    symmetric: bool = False
    scale_bits: int = 16

    @property
    def is_float(self) -> bool:
        return self.bits > 8

    @property
    def scale_type(self) -> str:
        return f"float{self.scale_bits}"

    def __str__(self) -> str:
        if self.is_float:
            return f"float{self.bits}"
        block = f"block {self.block}" if self.block else "one block a row"
        symmetry = "symmetric" if self.symmetric else "asymmetric"
        return f"{self.bits}-bit, {block}, {symmetry}, fp{self.scale_bits} scales"
