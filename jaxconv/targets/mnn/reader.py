"""Finding the tensors of an MNN folder, whichever exporter wrote it."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING
from jaxconv.families.config import Config
from jaxconv.files import read_bytes
from jaxconv.model.tensor import ArrayPlane, Tensor
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.targets.mnn import flatbuffer
from jaxconv.targets.mnn.config import read_configs
from jaxconv.targets.mnn.layout import LOOKUP_KEYS
from jaxconv.targets.mnn.names import (
    BFLOAT16_EMBEDDING,
    ENCODERS,
    GRAPH_FILE,
    MODEL_CONFIG_FILE,
    TALKER,
    TALKER_EMBEDDING,
    WEIGHT_FILE,
    module_name,
)
from jaxconv.targets.mnn.records import Record, read_record
from jaxconv.targets.mnn.stored import convolution_tensor, record_tensor
from jaxconv.targets.output import Stored


@dataclass(frozen=True, kw_only=True)
class Placed(Stored):
    info: TensorInfo


@dataclass(frozen=True)
class MnnFolder:
    path: Path
    settings: dict[str, Any]
    operators: list[dict[str, Any]]

    @staticmethod
    def is_at(path: Path) -> bool:
        return (path / MODEL_CONFIG_FILE).is_file()

    @classmethod
    def open(cls, path: Path) -> "MnnFolder":
        settings = read_configs(path)
        return cls(path, settings, _operators(path / str(settings.get("llm_model", GRAPH_FILE))))

    @property
    def _hidden(self) -> int:
        return Config(self.settings, file=MODEL_CONFIG_FILE).size("hidden_size")

    @property
    def encoders(self) -> list[str]:
        return [name for key, names in ENCODERS.items() if self.settings.get(key) for name in names]

    @property
    def graph_file(self) -> str:
        return self._file("llm_model", GRAPH_FILE)

    @property
    def tokenizer_file(self) -> Path:
        return self.path / self._file("tokenizer_file", "tokenizer.txt")

    @property
    def weight_file(self) -> str:
        return self._file("llm_weight", WEIGHT_FILE)

    def check_self_contained(self) -> None:
        """For a new folder that takes over this one's files, and none of its subfolders."""
        for key, value in self.settings.items():
            is_file = key.endswith(("_model", "_weight", "_file")) and isinstance(value, str)
            if is_file and "/" in self._file(key, "") and (self.path / value).exists():
                raise JaxconvError(f"{self.path}: `{key}` is {value}; move it beside the config")

    def left_behind(self) -> list[str]:
        """Notes for such a folder."""
        inside = sorted(path.name for path in self.path.iterdir() if path.is_dir())
        return [f"the subfolder {name} is not copied" for name in inside if name[0] != "."]

    def _file(self, key: str, default: str) -> str:
        return posixpath.normpath(str(self.settings.get(key, default)))

    def contents(self) -> list[Placed]:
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

    def encoder_contents(self, name: str) -> list[Placed]:
        with self._reading():
            return self._externals(_operators(self.path / f"{name}.mnn"), f"{name}.mnn.weight")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, ValueError, TypeError, ZeroDivisionError):
            raise JaxconvError(f"{self.path} has a graph or config that is damaged") from None

    def _externals(self, operators: list[dict[str, Any]], file: str) -> list[Placed]:
        found = (stored for operator in operators if (stored := self._external(operator, file)))
        return sorted(found, key=lambda stored: stored.info.offset or 0)

    def _external(self, operator: dict[str, Any], file: str) -> Placed | None:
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
        return Placed(scheme, weight, bias if has_bias else None, info=info)

    def _embedding(self) -> list[Placed]:
        lookup, hidden = self.settings.get("tie_embeddings"), self._hidden
        if isinstance(lookup, list):
            fp16 = lookup[5:] == [1]
            lookup = dict(
                zip(LOOKUP_KEYS, lookup, strict=False), alpha_dtype="fp16" if fp16 else "fp32"
            )
        if lookup and lookup["weight_offset"]:
            return []
        file = self._file("embedding_file", BFLOAT16_EMBEDDING)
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
        return [
            Placed(scheme, weight, info=TensorInfo(EMBEDDING, weight.shape, label, size, file, 0))
        ]


def _operators(graph: Path) -> list[dict[str, Any]]:
    try:
        return flatbuffer.all_operators(flatbuffer.decode(read_bytes(graph)))
    except (ValueError, KeyError) as error:
        raise JaxconvError(f"{graph} is not an MNN graph: {error}") from None


def _check_length(path: Path, end: int, tensor: str) -> None:
    if path.stat().st_size < end:
        raise JaxconvError(f"{path} is cut off: it ends before tensor {tensor} does")
