"""A weight record, read back as a lazy tensor."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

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

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.packing import unpack
        from jaxconv_kernels.quantized import Quantized

        stream, alpha = planes
        rows, bits = len(alpha), self.scheme.bits
        offset, scale = (None, alpha) if self.scheme.symmetric else (alpha[:, ::2], alpha[:, 1::2])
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


def record_tensor(name: str, record: Record, path: Path, start: int) -> Tensor:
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
    alpha = FilePlane(path, start + record.parts()[1], scheme.scale_type, numbers)
    decoder = BlockDecoder(scheme, record.block, span)
    return Tensor(name, shape, (codes, alpha), decoder, scheme=scheme, has_codes=True)
