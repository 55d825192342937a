"""Giving every tensor its place in the file of external data."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from jaxconv.engine.floats import FloatEncoder
from jaxconv.engine.plan import Encoder, Job, Piece
from jaxconv.families.architecture import EMBEDDING, HEAD
from jaxconv.model.model import Model, Origin, vector_values
from jaxconv.model.rounded import round_blocks
from jaxconv.model.tensor import Tensor
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.targets.codes import Schemes
from jaxconv.targets.onnx.names import BIAS, DATA_FILE, SCALES, WEIGHT, ZERO_POINTS

if TYPE_CHECKING:
    from jaxconv.engine.plan import Encoded
    from jaxconv_kernels.quantized import Weights

# The runtime maps a tensor that starts on a page, and copies any other.
_PAGE, _LINE, _MAPPED_FROM = 4096, 64, 2**16


@dataclass(frozen=True)
class Initializer:
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Layout:
    def __init__(self, model: Model, schemes: Schemes) -> None:
        self.size = 0
        self.jobs: list[Job] = []
        self.pieces: list[Piece] = []
        self.tensors: list[TensorInfo] = []
        self.initializers: dict[str, Initializer] = {}
        self.schemes = schemes.matrices
        self.owners: dict[str, str] = {EMBEDDING: HEAD}
        """For each matrix, the one that it is stored as. A layer that runs twice is stored once."""
        placed: dict[tuple[Origin, Scheme], str] = {}
        for module, tensor in model.weights.items():
            if scheme := schemes.matrices.get(module):
                key = (model.origins[module], scheme)
                outer = module in (EMBEDDING, HEAD)
                self.owners[module] = module if outer else placed.setdefault(key, module)
                if self.owners[module] == module:
                    self._place_matrix(module, tensor, scheme, schemes.method(module))
            elif module != EMBEDDING:
                self._place_vector(module + WEIGHT, tensor)
            if module in model.biases:
                self._place_vector(module + BIAS, model.biases[module])

    def _place_matrix(self, module: str, tensor: Tensor, scheme: Scheme, method: str) -> None:
        rows, columns = tensor.shape
        encoder: Encoder = FloatEncoder(scheme.float_type)
        if scheme.is_float:
            parts = [self._claim(module + WEIGHT, scheme.float_type, tensor.shape)]
        else:
            blocks, per_byte = columns // scheme.block, 8 // scheme.bits
            # Each row's zero points are padded to whole bytes, so rows that need that go whole.
            span = scheme.block * per_byte if blocks % per_byte == 0 else columns
            encoder = _BlockEncoder(scheme, scheme.block if scheme.symmetric else span, method)
            parts = [
                self._claim(module + WEIGHT, "uint8", (rows, blocks, scheme.block // per_byte)),
                self._claim(module + SCALES, scheme.float_type, (rows, blocks)),
            ]
            if not scheme.symmetric:
                parts += [
                    self._claim(module + ZERO_POINTS, "uint8", (rows, -(-blocks // per_byte)))
                ]
        self.jobs.append(Job(module, tensor, encoder, tuple((DATA_FILE, p.offset) for p in parts)))
        self._list(module, tensor, str(scheme), parts)

    def _place_vector(self, name: str, tensor: Tensor) -> None:
        part = self._claim(name, "float32", tensor.shape)
        self.pieces.append(Piece(DATA_FILE, part.offset, partial(_vector_bytes, tensor)))
        self._list(name.removesuffix(WEIGHT), tensor, "float32", [part])

    def _claim(self, name: str, dtype: str, shape: tuple[int, ...]) -> Initializer:
        alignment = _PAGE if math.prod(shape) >= _MAPPED_FROM else _LINE
        part = Initializer(name, dtype, shape, self.size + -self.size % alignment)
        self.initializers[name], self.size = part, part.offset + part.size
        return part

    def _list(self, name: str, tensor: Tensor, label: str, parts: list[Initializer]) -> None:
        size = sum(part.size for part in parts)
        self.tensors.append(TensorInfo(name, tensor.shape, label, size, DATA_FILE, parts[0].offset))


def _vector_bytes(tensor: Tensor) -> bytes:
    return vector_values(tensor).tobytes()


@dataclass(frozen=True)
class _BlockEncoder:
    """Gives the codes, the scales and any zero points, as `MatMulNBits` takes them."""

    scheme: Scheme
    span: int
    method: str

    def sizes(self, weights: int) -> tuple[int, ...]:
        bits, block = self.scheme.bits, self.scheme.block
        zero_points = weights // self.span * -(-self.span // block * bits // 8)
        sizes = (weights * bits // 8, weights // block * self.scheme.scale_bits // 8, zero_points)
        return sizes[: 3 - self.scheme.symmetric]

    def __call__(self, weights: "Weights") -> "Encoded":
        from jaxconv_kernels.faults import grid_faults
        from jaxconv_kernels.grids import zero_points
        from jaxconv_kernels.words import pack_rows

        bits, result = (
            self.scheme.bits,
            round_blocks(weights, self.scheme, self.scheme.block, self.method),
        )
        scale = result.scale.astype(self.scheme.float_type)
        streams = [pack_rows(result.codes, bits), scale]
        if result.offset is not None:
            zeros = zero_points(result.scale, result.offset, bits).astype("int8")
            streams.append(pack_rows(zeros.reshape(-1, self.span // self.scheme.block), bits))
        return tuple(streams), grid_faults(scale, None)
