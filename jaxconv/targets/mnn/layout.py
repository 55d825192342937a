"""Giving every tensor its place in the weight files."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.engine.floats import FloatEncoder
from jaxconv.engine.plan import Encoder, Job, Piece, Plan
from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD, KEY_NORM, QUERY_NORM
from jaxconv.model.model import Modules, Origin, vector_values
from jaxconv.model.tensor import Tensor
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.targets.codes import Schemes
from jaxconv.targets.mnn.names import BFLOAT16_EMBEDDING, CONFIG_FILE, WEIGHT_FILE
from jaxconv.targets.mnn.records import BlockEncoder, Record

MAX_MATRIX_WEIGHTS = 2**31 - 1
# The order of the embedding lookup when it is a list, as before MNN 3.6.
LOOKUP_KEYS = ("weight_offset", "alpha_offset", "alpha_size", "quant_bit", "quant_block")


class Layout:
    """The jobs and pieces that fill the files, and what the graph and config need to read them."""

    def __init__(
        self,
        model: Modules,
        chosen: Schemes,
        legacy: bool,
        file: str = WEIGHT_FILE,
        *,
        tables: Mapping[str, Tensor] | None = None,
        scope: str = "",
        bfloat16: bool = False,
    ) -> None:
        """`scope` goes before each name in the plan. `bfloat16` is for a 16-bit embedding."""
        self.sizes = {file: 0}
        self.tables: dict[str, list[int]] = {}
        self._file, self._scope = file, scope
        self.jobs: list[Job] = []
        self.pieces: list[Piece] = []
        self.tensors: list[TensorInfo] = []
        self.records: dict[str, Record] = {}
        self.norms: dict[str, list[int]] = {}
        self._model = model
        self._chosen = chosen
        self._legacy = legacy
        schemes = chosen.matrices
        placed: dict[tuple[Origin, Scheme], str] = {}
        for module, tensor in model.weights.items():
            if len(tensor.shape) == 2 and module != EMBEDDING:
                # A layer that runs twice is stored once.
                first = placed.setdefault((model.origins[module], schemes[module]), module)
                if first == module:
                    self._place_linear(module, tensor, schemes[module])
                self.records[module] = self.records[first]
            # The RoPE operator takes its norms from the graph.
            elif len(tensor.shape) == 1 and not module.endswith((QUERY_NORM, KEY_NORM)):
                self._place_norm(module, tensor)
        for name, tensor in (tables or {}).items():
            offset = self._claim(name, tensor, "float32", file, 4 * tensor.size)
            self.tables[name] = [offset, 4 * tensor.size]
            self._add_floats(offset, partial(vector_values, tensor))
        if EMBEDDING in model.weights:
            self.embedding_config = self._place_embedding(schemes.get(EMBEDDING), bfloat16)

    def plan(
        self,
        documents: Mapping[str, Callable[[], bytes]],
        notes: Sequence[str],
        copies: Mapping[str, Path] | None = None,
    ) -> Plan:
        parts = (self.sizes, self.jobs, self.pieces, documents, CONFIG_FILE, self.tensors)
        return Plan(*parts, notes, copies or {})

    def place_floats(self, module: str, tensor: Tensor, encoder: FloatEncoder, file: str) -> None:
        """In a file of its own."""
        self._claim(module, tensor, encoder.dtype, file, *encoder.sizes(tensor.size))
        self.jobs.append(Job(self._scope + module, tensor, encoder, ((file, 0),)))

    def _place_norm(self, module: str, tensor: Tensor) -> None:
        size = 4 * tensor.rows
        offset = self._claim(module, tensor, "float32", self._file, 2 * size)
        self.norms[module] = [offset, size, size]
        self._add_floats(offset, partial(self._model.gain, module))
        self._add_floats(offset + size, partial(self._model.bias, module))

    def _place_linear(self, module: str, tensor: Tensor, scheme: Scheme) -> None:
        if tensor.size > MAX_MATRIX_WEIGHTS:
            raise JaxconvError(f"tensor {tensor.name} has more weights than MNN's limit of 2**31")
        # The runtime fills in a missing bias for every record but a float32 one.
        has_bias = module in self._model.biases or scheme.bits == 32
        record = Record(tensor.rows, tensor.columns, scheme, self.sizes[self._file], has_bias)
        start, data, scales, bias, end = accumulate(record.parts(), initial=record.offset)
        self._claim(module, tensor, str(scheme), self._file, end - start)
        self.records[module] = record
        self.pieces.append(Piece(self._file, start, record.header))
        places = ((self._file, data), (self._file, scales))[: 1 if scheme.is_float else 2]
        self.jobs.append(Job(self._scope + module, tensor, self._encoder(module, record), places))
        if has_bias:
            self._add_floats(bias, partial(self._model.bias, module))

    def _place_embedding(self, scheme: Scheme | None, bfloat16: bool) -> dict[str, Any]:
        tensor = self._model.weights[EMBEDDING]
        if scheme is None:
            head = self.records[HEAD]
            return {"tie_embeddings": _lookup(head, head.offset + len(head.header()), self._legacy)}

        # Each 16-bit type would round the other's values.
        if scheme.is_float and (bfloat16 or tensor.dtype == "bfloat16"):
            self.place_floats(EMBEDDING, tensor, FloatEncoder("bfloat16"), BFLOAT16_EMBEDDING)
            return {"embedding_file": BFLOAT16_EMBEDDING}

        record = Record(tensor.rows, tensor.columns, scheme, 0, False)
        _, data, scales, _ = record.parts()
        encoder, label = self._encoder(EMBEDDING, record), str(scheme)
        file = "embeddings_fp16.bin" if scheme.is_float else f"embeddings_int{scheme.bits}.bin"
        self._claim(EMBEDDING, tensor, label, file, data + scales)
        self.jobs.append(
            Job(EMBEDDING, tensor, encoder, ((file, 0), (file, data))[: 1 + bool(scales)])
        )
        return {"tie_embeddings": _lookup(record, 0, self._legacy), "embedding_file": file}

    def _encoder(self, module: str, record: Record) -> Encoder:
        if record.scheme.is_float:
            return FloatEncoder(record.scheme.float_type)
        return BlockEncoder(record.scheme, record.block, self._chosen.method(module))

    def _claim(self, module: str, tensor: Tensor, label: str, file: str, size: int) -> int:
        offset = self.sizes.get(file, 0)
        self.sizes[file] = offset + size
        self.tensors.append(
            TensorInfo(self._scope + module, tensor.shape, label, size, file, offset)
        )
        return offset

    def _add_floats(self, offset: int, read: Callable[[], NDArray[np.float32] | None]) -> None:
        """An absent vector is zeros, as the file already is."""

        def render() -> bytes:
            return b"" if (values := read()) is None else values.tobytes()

        self.pieces.append(Piece(self._file, offset, render))


def _lookup(record: Record, start: int, legacy: bool) -> dict[str, Any] | list[int]:
    """Tells the runtime where embedding rows are. A start of 0 means the embedding file."""
    if record.scheme.bits == 4 and record.columns % 2:
        raise JaxconvError("MNN cannot read 4-bit embedding rows of odd length; use --embed-bits 8")
    _, data, scales, _ = record.parts()
    numbers = [start, start + data, scales, record.scheme.bits, record.scheme.block]
    named = dict(zip(LOOKUP_KEYS, numbers, strict=True))
    return numbers if legacy else {**named, "alpha_dtype": f"fp{record.scheme.scale_bits}"}
