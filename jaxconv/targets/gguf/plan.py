"""Planning a GGUF file."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from jaxconv.engine.plan import Job, Piece, Plan
from jaxconv.families.architecture import EMBEDDING
from jaxconv.model.model import Model, vector_values
from jaxconv.model.tensor import Tensor
from jaxconv.recipe import Recipe
from jaxconv.reports import TensorInfo
from jaxconv.sources.gguf import header
from jaxconv.sources.gguf.checkpoint import SAMPLING
from jaxconv.sources.opened import CheckpointSource
from jaxconv.targets.codes import Schemes, with_gains_used
from jaxconv.targets.gguf.entries import Entry, Part, gather
from jaxconv.targets.gguf.graphs import choose_graph
from jaxconv.targets.gguf.header import ALIGNMENT, encode_header
from jaxconv.targets.gguf.schemes import asked_mix, choose_schemes
from jaxconv.targets.gguf.settings import graph_settings
from jaxconv.targets.gguf.tokenizer import encode_tokenizer
from jaxconv.targets.gguf.types import NAMES, NUMBERS, encoding
from jaxconv.targets.settings import sampling_settings
from jaxconv.targets.target import Manifest, Target

MANIFEST_KEY = "jaxconv.manifest"
_FILE = "model.gguf"
_FILE_TYPES = {"F32": 0, "F16": 1, "Q4_0": 2, "Q4_1": 3, "Q8_0": 7, "Q5_0": 8, "Q5_1": 9}
_FILE_TYPES |= {"Q2_K": 10, "Q3_K": 12, "Q4_K": 15, "Q5_K": 17, "Q6_K": 18, "BF16": 32}


@dataclass
class _Data:
    """What follows the header, with offsets from its own start."""

    size: int = 0
    entries: list[header.Entry] = field(default_factory=list)
    tensors: list[TensorInfo] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)

    def add_matrix(self, entry: Entry, model: Model, schemes: Schemes) -> None:
        scheme, end, rows = schemes.matrices[entry.modules[0]], self.size, 0
        for part in entry.parts:
            tensor = _ordered(model.weights, part)
            tensor, encoder = encoding(tensor, scheme, schemes.method(part.module))
            self.jobs.append(Job(part.module, tensor, encoder, ((_FILE, end),)))
            end, rows = end + encoder.sizes(tensor.size)[0], rows + tensor.rows
        shape = (len(entry.parts), *tensor.shape) if entry.is_stacked else (rows, tensor.columns)
        self._claim(f"{entry.name}.weight", shape, NAMES[scheme], end - self.size)

    def add_vector(self, name: str, length: int, render: Callable[[], bytes]) -> None:
        self.pieces.append(Piece(_FILE, self.size, render))
        self._claim(name, (length,), "F32", 4 * length)

    def _claim(self, name: str, shape: tuple[int, ...], kind: str, size: int) -> None:
        self.entries.append(header.Entry(name, shape, NUMBERS[kind], self.size))
        self.tensors.append(TensorInfo(name, shape, kind, size, _FILE, self.size))
        self.size += size + -size % ALIGNMENT


def _plan(source: CheckpointSource, schemes: Schemes, recipe: Recipe, manifest: Manifest) -> Plan:
    data, graph = _Data(), choose_graph(source.model)
    model, schemes = with_gains_used(source.model, schemes)
    settings = graph_settings(model.architecture, graph)
    for name, values in settings.tensors.items():
        data.add_vector(name, len(values), values.tobytes)
    for entry in gather(model, graph, shared=EMBEDDING not in schemes.matrices):
        rows, first = sum(model.weights[m].rows for m in entry.modules), entry.modules[0]
        if first in schemes.matrices:
            data.add_matrix(entry, model, schemes)
        else:
            data.add_vector(f"{entry.name}.weight", rows, partial(_joined, model.weights, entry))
        if first in model.biases:
            data.add_vector(f"{entry.name}.bias", rows, partial(_joined, model.biases, entry))
        elif graph.always_biased and entry.layer is not None:
            data.add_vector(f"{entry.name}.bias", rows, bytes)  # the file starts as zeros

    name = str(manifest.get("source", "")).partition("@")[0].rstrip("/").rpartition("/")[2]
    vocabulary = encode_tokenizer(
        source.tokenizer, model.architecture.vocabulary, name.removesuffix(".gguf")
    )
    commonest = Counter(NAMES[scheme] for scheme in schemes.matrices.values()).most_common()[0][0]
    metadata = {
        "general.architecture": graph.name,
        "general.type": "model",
        "general.file_type": _FILE_TYPES[
            ((recipe.bits != 16 and asked_mix(recipe)) or commonest).removesuffix("_M")
        ],
        "general.quantization_version": 2,
        **_sampling(source.checkpoint.generation),
        MANIFEST_KEY: json.dumps(manifest),
        **{f"{graph.name}.{key}": value for key, value in settings.values.items()},
        **vocabulary.metadata,
    }
    head = encode_header(metadata, data.entries)
    start = len(head)
    return Plan(
        sizes={_FILE: start + data.size},
        jobs=[replace(job, places=((_FILE, start + job.places[0][1]),)) for job in data.jobs],
        pieces=[
            Piece(_FILE, 0, lambda: head),
            *(replace(piece, offset=start + piece.offset) for piece in data.pieces),
        ],
        documents={},
        entry=_FILE,
        tensors=[replace(info, offset=start + (info.offset or 0)) for info in data.tensors],
        notes=[*schemes.notes, *settings.notes, *vocabulary.notes],
    )


def _ordered(tensors: Mapping[str, Tensor], part: Part) -> Tensor:
    return tensors[part.module] if part.order is None else tensors[part.module].take(part.order)


def _joined(tensors: Mapping[str, Tensor], entry: Entry) -> bytes:
    return b"".join(vector_values(_ordered(tensors, part)).tobytes() for part in entry.parts)


def _sampling(generation: Mapping[str, Any]) -> dict[str, Any]:
    given = sampling_settings(generation)
    return {
        f"general.sampling.{key}": (np.int32 if key == "top_k" else float)(given[name])
        for key, name in SAMPLING.items()
        if name in given
    }


_OPTIONS = ("type", "bits", "head_bits", "embed_bits", "separate_embed", "method", "calib", "rule")
TARGET = Target("gguf", _OPTIONS, choose_schemes, _plan, is_file=True)
