"""Finding the tensors of an MNN folder, whichever exporter wrote it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING
from jaxconv.families.config import Config
from jaxconv.files import read_bytes, read_settings
from jaxconv.model.tensor import ArrayPlane, Tensor
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.targets.mnn import flatbuffer
from jaxconv.targets.mnn.layout import LOOKUP_KEYS
from jaxconv.targets.mnn.names import (
    CONFIG_FILE,
    ENCODERS,
    GRAPH_FILE,
    MODEL_CONFIG_FILE,
    TALKER,
    TALKER_EMBEDDING,
    WEIGHT_FILE,
    module_name,
)
from jaxconv.targets.mnn.records import FLOAT16, QUANTIZED, Record
from jaxconv.targets.mnn.stored import convolution_tensor, record_tensor


@dataclass(frozen=True)
class Stored:
    info: TensorInfo
    scheme: Scheme
    weight: Tensor
    bias: Tensor | None = None


@dataclass(frozen=True)
class MnnFolder:
    path: Path
    settings: dict[str, Any]
    """Both configs, merged as the runtime merges them."""
    operators: list[dict[str, Any]]

    @staticmethod
    def is_at(path: Path) -> bool:
        return (path / MODEL_CONFIG_FILE).is_file()

    @classmethod
    def open(cls, path: Path) -> "MnnFolder":
        settings = read_settings(path / CONFIG_FILE) | read_settings(path / MODEL_CONFIG_FILE)
        return cls(path, settings, _operators(path / str(settings.get("llm_model", GRAPH_FILE))))

    @property
    def _hidden(self) -> int:
        return Config(self.settings, file=MODEL_CONFIG_FILE).size("hidden_size")

    @property
    def encoders(self) -> list[str]:
        return [name for key, names in ENCODERS.items() if self.settings.get(key) for name in names]

    @property
    def graph_file(self) -> str:
        return str(self.settings.get("llm_model", GRAPH_FILE))

    @property
    def tokenizer_file(self) -> Path:
        return self.path / str(self.settings.get("tokenizer_file", "tokenizer.txt"))

    @property
    def weight_file(self) -> str:
        return str(self.settings.get("llm_weight", WEIGHT_FILE))

    def contents(self) -> list[Stored]:
        """Everything in the weight files. A tied embedding is there only as the head."""
        with self._reading():
            return [*self._externals(self.operators, self.weight_file), *self._embedding()]

    def encoder_tensors(self, name: str) -> list[TensorInfo]:
        infos = [stored.info for stored in self.encoder_contents(name)]
        if name != TALKER:
            return infos
        size, width = (self.path / TALKER_EMBEDDING).stat().st_size, self._hidden
        table = TensorInfo(
            EMBEDDING, (size // 2 // width, width), "bfloat16", size, TALKER_EMBEDDING, 0
        )
        return [replace(info, name=f"{TALKER}.{info.name}") for info in (*infos, table)]

    def encoder_contents(self, name: str) -> list[Stored]:
        with self._reading():
            return self._externals(_operators(self.path / f"{name}.mnn"), f"{name}.mnn.weight")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, ValueError, TypeError, ZeroDivisionError):
            raise JaxconvError(f"{self.path} has a graph or config that is damaged") from None

    def _externals(self, operators: list[dict[str, Any]], file: str) -> list[Stored]:
        found = (stored for operator in operators if (stored := self._external(operator, file)))
        return sorted(found, key=lambda stored: stored.info.offset or 0)

    def _external(self, operator: dict[str, Any], file: str) -> Stored | None:
        main = operator.get("main", {})
        if "external" not in main:
            return None
        name, (offset, *sizes) = module_name(operator["name"]), main["external"]
        path, end = self.path / file, offset + sum(sizes)
        _check_length(path, end, name)
        if operator["type"] == "LayerNorm":
            weight = Tensor.stored(name, [sizes[0] // 4], "float32", path, offset)
            scheme, has_bias = Scheme(32), True
        elif operator["type"] == "Const":
            weight = Tensor.stored(name, main["dims"], "float32", path, offset)
            scheme, has_bias = Scheme(32), False
        else:
            record = read_record(main)
            weight = convolution_tensor(name, record, main, path)
            scheme, has_bias = record.scheme, record.has_bias
        bias = Tensor.stored(name, [weight.rows], "float32", path, end - 4 * weight.rows)
        if not has_bias and any(inline := main.get("bias", ())):
            plane = ArrayPlane(np.array(inline, np.float32).reshape(weight.rows, 1))
            bias, has_bias = Tensor(name, (weight.rows,), (plane,)), True
        info = TensorInfo(name, weight.shape, str(scheme), sum(sizes), file, offset)
        return Stored(info, scheme, weight, bias if has_bias else None)

    def _embedding(self) -> list[Stored]:
        lookup, hidden = self.settings.get("tie_embeddings"), self._hidden
        if isinstance(lookup, list):
            fp16 = lookup[5:] == [1]
            lookup = dict(
                zip(LOOKUP_KEYS, lookup, strict=False), alpha_dtype="fp16" if fp16 else "fp32"
            )
        if lookup and lookup["weight_offset"]:
            return []
        file = self.settings.get("embedding_file", "embeddings_bf16.bin")
        path = self.path / file
        size = path.stat().st_size
        if not lookup or lookup["quant_bit"] == 16:
            scheme, label = Scheme(16), "float16" if lookup else "bfloat16"
            weight = Tensor.stored(EMBEDDING, [size // 2 // hidden, hidden], label, path, 0)
        else:
            rows = lookup["alpha_offset"] * 8 // lookup["quant_bit"] // hidden
            _check_length(path, lookup["alpha_offset"] + lookup["alpha_size"], EMBEDDING)
            scale_bits = 16 if lookup.get("alpha_dtype") == "fp16" else 32
            blocks = rows * hidden // (lookup["quant_block"] or hidden)
            symmetric = lookup["alpha_size"] * 8 == blocks * scale_bits
            scheme = Scheme(lookup["quant_bit"], lookup["quant_block"], symmetric, scale_bits)
            weight = record_tensor(EMBEDDING, Record(rows, hidden, scheme, 0, False), path, 0)
            label = str(scheme)
        if weight.rows < 1:
            raise ValueError("the embedding has no rows")
        return [Stored(TensorInfo(EMBEDDING, weight.shape, label, size, file, 0), scheme, weight)]


def _operators(graph: Path) -> list[dict[str, Any]]:
    try:
        net = flatbuffer.decode(read_bytes(graph))
        nested = (op for subgraph in net.get("subgraphs", ()) for op in subgraph["nodes"])
        return [*net["oplists"], *nested]
    except (ValueError, KeyError) as error:
        raise JaxconvError(f"{graph} is not an MNN graph: {error}") from None


def _check_length(path: Path, end: int, tensor: str) -> None:
    if path.stat().st_size < end:
        raise JaxconvError(f"{path} is cut off: it ends before tensor {tensor} does")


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


def model_folder(path: str | Path) -> Path:
    """Users may give the config file that a conversion names, or its folder."""
    place = Path(path).expanduser()
    return place.parent if place.name == CONFIG_FILE and place.is_file() else place
