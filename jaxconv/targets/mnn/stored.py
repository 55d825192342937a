"""A weight record, read back as a lazy tensor."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.model.tensor import Bytes, FilePlane, Plane, Tensor, read_exactly
from jaxconv.scheme import Scheme
from jaxconv.targets.mnn.records import Record

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights


@dataclass(frozen=True)
class BlockDecoder:
    """The reverse of `BlockEncoder`."""

    scheme: Scheme
    block: int
    span: int
    lowest_code: int = 0
    """If negative, what is stored for an offset is the weight that this code stands for."""

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.packing import unpack
        from jaxconv_kernels.quantized import Quantized

        stream, alpha = planes
        rows, bits = len(alpha), self.scheme.bits
        offset, scale = (None, alpha) if self.scheme.symmetric else (alpha[:, ::2], alpha[:, 1::2])
        if offset is not None and self.lowest_code:
            offset = offset.astype("float32") - self.lowest_code * scale.astype("float32")
        codes = unpack(stream, bits).reshape(rows, -1)[:, : scale.shape[1] * self.block]
        return Quantized(codes.reshape(rows, -1, self.block), scale, offset, bits)


@dataclass(frozen=True)
class RaggedCodes:
    """Rows that start in the middle of a byte, each padded to a multiple of eight codes."""

    path: Path
    offset: int
    columns: int
    bits: int
    dtype: str = "uint8"

    @property
    def width(self) -> int:
        return -(-self.columns // 8) * self.bits

    def read(self, start: int, stop: int, out: Bytes) -> None:
        row = self.columns * self.bits
        first, skipped = divmod(start * row, 8)
        stream = np.empty(-(-stop * row // 8) - first, np.uint8)
        read_exactly(self.path, self.offset + first, stream)
        digits = np.unpackbits(stream)[skipped:][: (stop - start) * row].reshape(-1, row)
        out[:] = np.packbits(np.pad(digits, [(0, 0), (0, 8 * self.width - row)]))


@dataclass(frozen=True)
class Undecodable:
    """Stands for weights that can be listed but not read."""

    problem: str
    width: int
    dtype: str = "float32"

    def read(self, start: int, stop: int, out: Bytes) -> None:
        raise JaxconvError(self.problem)


def convolution_tensor(name: str, record: Record, main: dict[str, Any], path: Path) -> Tensor:
    """The weights of an operator, whose parameters are `main`, as the runtime decodes them."""
    header, lowest_code = record.header(), 0
    if not record.scheme.is_float:
        fields, stored = main["quanParameter"], np.empty(len(header), np.uint8)
        read_exactly(path, record.offset, stored)
        # MNNConvert gives the shape as blocks by block length, so only the table is compared.
        table = -(2**record.scheme.bits + 1)
        usual = fields["quantScale"] == 1 and not fields["has_scaleInt"]
        if not usual or stored.tobytes()[table:] != header[table:]:
            problem = f"{path}: {name} is damaged, or is not quantized on an even grid"
            return Tensor(
                name, (record.rows, record.columns), (Undecodable(problem, record.columns),)
            )
        if not record.scheme.symmetric:
            lowest_code = min(fields["aMin"] or -128, 0)
    return record_tensor(name, record, path, record.offset + len(header), lowest_code)


def record_tensor(
    name: str, record: Record, path: Path, start: int, lowest_code: int = 0
) -> Tensor:
    """`start` is where the codes or floats are, past any header."""
    scheme, shape = record.scheme, (record.rows, record.columns)
    if scheme.is_float:
        return Tensor.stored(name, shape, f"float{scheme.bits}", path, start)
    codes: Plane = RaggedCodes(path, start, record.columns, scheme.bits)
    span = record.columns
    if record.columns % 8 == 0:
        codes = FilePlane(path, start, "uint8", record.columns * scheme.bits // 8)
        span = int(np.lcm(record.block, 8))
    numbers = record.columns // record.block * (1 if scheme.symmetric else 2)
    alpha = FilePlane(path, start + record.parts()[1], scheme.float_type, numbers)
    decoder = BlockDecoder(scheme, record.block, span, lowest_code)
    if lowest_code:
        scheme = replace(scheme, scale_bits=32)  # the true offsets need it
    return Tensor(name, shape, (codes, alpha), decoder, scheme=scheme, has_codes=True)
