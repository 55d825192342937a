"""How one matrix is laid out in a weight file."""

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxconv.model.rounded import grid_of, round_blocks
from jaxconv.scheme import Scheme

if TYPE_CHECKING:
    from jaxconv.engine.plan import Encoded
    from jaxconv_kernels.quantized import Weights

QUANTIZED, FLOAT16 = 1, 3


@dataclass(frozen=True)
class BlockEncoder:
    """Gives the packed codes, then each block's offset and scale, or its scale alone."""

    scheme: Scheme
    span: int
    method: str = "rtn"

    def sizes(self, weights: int) -> tuple[int, ...]:
        numbers = weights // self.span * (1 if self.scheme.symmetric else 2)
        return -(-weights * self.scheme.bits // 8), numbers * self.scheme.scale_bits // 8

    def __call__(self, weights: "Weights") -> "Encoded":
        from jaxconv_kernels import one_pass
        from jaxconv_kernels.faults import grid_faults
        from jaxconv_kernels.packing import interleave, pack
        from jaxconv_kernels.scaling import dense_blocks

        if self.method == "rtn" and one_pass.suits(self.scheme.bits, self.span):
            blocks, grid = dense_blocks(weights, self.span), grid_of(self.scheme, self.span)
            packed, scale, offset = one_pass.round_and_pack(blocks, **grid.settings())
        else:
            result = round_blocks(weights, self.scheme, self.span, self.method)
            packed, scale, offset = pack(result.codes, result.bits), result.scale, result.offset
        alpha = scale if offset is None else interleave([offset, scale])
        return (packed, alpha), grid_faults(scale, offset)


@dataclass(frozen=True)
class Record:
    """A header, the codes or floats, the scales and a float32 bias, one after another."""

    rows: int
    columns: int
    scheme: Scheme
    offset: int
    has_bias: bool
    always_wide: bool = False
    """Another writer may give the shape 32 bits where 16 would do."""

    @property
    def block(self) -> int:
        return self.scheme.block or self.columns

    @property
    def wide_shape(self) -> bool:
        return self.always_wide or max(self.rows, self.columns) > 0xFFFF

    def header(self) -> bytes:
        """The shape, and the table of values that codes index. Its length gives the width."""
        if self.scheme.is_float:
            return b""
        half = 2 ** (self.scheme.bits - 1)
        layout = f"<B2{'I' if self.wide_shape else 'H'}B{2 * half}b"
        return struct.pack(layout, 2, self.rows, self.columns, 2 * half % 256, *range(-half, half))

    def parts(self) -> tuple[int, int, int, int]:
        """The sizes of the header, the codes or floats, the scales and the bias."""
        weights = self.rows * self.columns
        if self.scheme.is_float:
            data: tuple[int, ...] = (weights * self.scheme.bits // 8, 0)
        else:
            data = BlockEncoder(self.scheme, self.block).sizes(weights)
        return len(self.header()), data[0], data[1], 4 * self.rows * self.has_bias

    def convolution(self) -> dict[str, Any]:
        """The parameters of the operator that reads this record."""
        header, data, scales, bias = self.parts()
        common = {"outputCount": self.rows, "inputCount": self.columns}
        if self.scheme.bits == 32:
            return {"common": common, "external": [self.offset, data, bias]}
        external = [self.offset, header + data, scales, bias, 0]
        return {"common": common, "quanParameter": self._quantization(), "external": external}

    def _quantization(self) -> dict[str, Any]:
        if self.scheme.is_float:
            return {"type": FLOAT16}
        asymmetric = not self.scheme.symmetric
        return {
            "type": QUANTIZED,
            "quantScale": 1.0,
            "aMaxOrBits": self.scheme.bits,
            "aMin": int(asymmetric),  # positive: offsets are used as stored
            "readType": asymmetric * self.rows * (self.columns // self.block),
            "shapeInt32": self.wide_shape,
            "scaleStorage": f"FP{self.scheme.scale_bits}",
        }


def read_record(convolution: dict[str, Any]) -> Record:
    """The reverse of `Record.convolution`."""
    common = {"kernelX": 1, "kernelY": 1, "group": 1} | convolution["common"]
    rows, size = common["outputCount"], common["kernelX"] * common["kernelY"]
    columns = common["inputCount"] // common["group"] * size
    quantization = convolution.get("quanParameter")
    if min(rows, columns) < 1:
        raise ValueError("a matrix has no weights")
    if quantization is None:
        offset, _, bias = convolution["external"][:3]
        return Record(rows, columns, Scheme(32), offset, bias > 0)
    offset, data, scales, bias = convolution["external"][:4]
    if quantization["type"] == FLOAT16:
        return Record(rows, columns, Scheme(16), offset, bias > 0)
    if quantization["type"] != QUANTIZED:
        raise ValueError("unknown record type")
    symmetric = quantization["readType"] == 0
    scale_bits = 16 if quantization["scaleStorage"] == "FP16" else 32
    block = rows * columns * scale_bits * (1 if symmetric else 2) // (8 * scales)
    # The width follows from the size: older exporters did not write it down.
    for bits in range(1, 9):
        scheme = Scheme(bits, block % columns, symmetric, scale_bits)
        record = Record(rows, columns, scheme, offset, bias > 0, quantization["shapeInt32"])
        if sum(record.parts()[:2]) == data:
            return record
    raise ValueError("no width fits the record")
