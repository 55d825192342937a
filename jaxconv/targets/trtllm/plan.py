"""Planning a checkpoint folder: a config, and a safetensors file for each rank."""

import json
import math
import struct
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from jaxconv.engine.floats import FloatEncoder
from jaxconv.engine.plan import Encoder, Job, Piece, Plan
from jaxconv.families.architecture import HEAD, QUERY, layer_scope
from jaxconv.files import json_bytes
from jaxconv.model.model import Model
from jaxconv.model.tensor import Tensor
from jaxconv.recipe import Recipe
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.safetensors import DTYPES
from jaxconv.targets.codes import Schemes
from jaxconv.targets.target import Manifest, Target
from jaxconv.targets.tokenizer_files import tokenizer_documents
from jaxconv.targets.trtllm.config import checkpoint_config, choose_model
from jaxconv.targets.trtllm.encoder import RowEncoder
from jaxconv.targets.trtllm.ranks import Entry, rank_entries
from jaxconv.targets.trtllm.schemes import DEFAULT_SM, choose_schemes, splits_columns

CONFIG_FILE = "config.json"
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def rank_file(rank: int) -> str:
    return f"rank{rank}.safetensors"


@dataclass
class _Rank:
    """Offsets count from the end of the file's header, whose length is known last."""

    size: int = 0
    header: dict[str, Any] = field(default_factory=dict)
    labels: list[tuple[str, tuple[int, ...], str, int, int]] = field(default_factory=list)

    def claim(self, name: str, dtype: str, shape: tuple[int, ...]) -> int:
        start, self.size = self.size, self.size + math.prod(shape) * np.dtype(dtype).itemsize
        self.header[name] = {
            "dtype": _CODES[dtype],
            "shape": shape,
            "data_offsets": [start, self.size],
        }
        return start

    def encode_header(self) -> bytes:
        text = json.dumps(self.header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        return struct.pack("<Q", len(text)) + text


class _Layout:
    def __init__(self, model: Model, schemes: Schemes, ranks: int, sm: int) -> None:
        self.ranks = [_Rank() for _ in range(ranks)]
        self.jobs: dict[object, tuple[str, Tensor, Encoder]] = {}
        self.places: dict[object, list[tuple[int, int]]] = defaultdict(list)
        """For each job, the rank and offset of each stream."""
        self._model, self._schemes, self._sm = model, schemes, sm
        self._floats = schemes.matrices[HEAD]

    def add(self, entry: Entry, rank: int) -> None:
        first = entry.slices[0].module
        scheme = self._schemes.matrices.get(first, self._floats)
        shares = len(self.ranks) if splits_columns(first) else 1
        self._add(entry, "weight", self._model.weights, rank, scheme, shares)
        if first in self._model.biases:
            self._add(entry, "bias", self._model.biases, rank, self._floats, 1)

    def _add(
        self,
        entry: Entry,
        part: str,
        tensors: Mapping[str, Tensor],
        rank: int,
        scheme: Scheme,
        shares: int,
    ) -> None:
        file, name = self.ranks[rank], f"{entry.name}.{part}"
        pieces = [
            (s.module, tensors[s.module] if s.rows is None else tensors[s.module].take(s.rows))
            for s in entry.slices
        ]
        rows, first = sum(tensor.rows for _, tensor in pieces) + entry.padding, pieces[0][1]
        shape = (rows, *(columns // shares for columns in first.shape[1:]))
        if scheme.is_float:
            offsets = [file.claim(name, scheme.float_type, shape)]
        else:  # declared as if it were transposed
            offsets = [file.claim(name, "int8", (shape[1], rows * scheme.bits // 8))]
            offsets += [file.claim(f"{entry.name}.per_channel_scale", scheme.float_type, (rows,))]
        file.labels.append((name, shape, label(scheme), file.size - offsets[0], offsets[0]))
        for number, (module, tensor) in enumerate(pieces):
            encoder: Encoder = FloatEncoder(scheme.float_type)
            if shares > 1 or not scheme.is_float:
                method = self._schemes.method(module)
                encoder = RowEncoder(scheme, tensor.columns, shares, self._sm, method)
            key = (name, number, rank if shares == 1 else None)  # one job serves every share
            self.jobs[key] = (module, tensor, encoder)
            self.places[key] += [(rank, offset) for offset in offsets]
            offsets = [a + b for a, b in zip(offsets, encoder.sizes(tensor.size), strict=False)]


def label(scheme: Scheme) -> str:
    return scheme.float_type if scheme.is_float else f"int{scheme.bits}, a scale for each row"


def _plan(source: CheckpointSource, schemes: Schemes, recipe: Recipe, manifest: Manifest) -> Plan:
    model, kind, ranks = source.model, choose_model(source.model), recipe.tp or 1
    layout = _Layout(model, schemes, ranks, recipe.sm or DEFAULT_SM)
    for rank in range(ranks):
        for entry in rank_entries(model, kind, rank, ranks):
            layout.add(entry, rank)
    headers = [file.encode_header() for file in layout.ranks]

    def place(rank: int, offset: int) -> tuple[str, int]:
        return rank_file(rank), len(headers[rank]) + offset

    linear = schemes.matrices[layer_scope(0) + QUERY]
    config, notes = checkpoint_config(model.architecture, kind, linear, ranks)
    if not linear.is_float and not recipe.sm:
        notes.append("the weights are laid out for SM 75 to 89, and 120; for Hopper use --sm 90")
    return Plan(
        sizes=dict(place(rank, file.size) for rank, file in enumerate(layout.ranks)),
        jobs=[
            Job(*job, tuple(place(*each) for each in layout.places[key]))
            for key, job in layout.jobs.items()
            if job[1].size
        ],
        pieces=[Piece(rank_file(n), 0, partial(bytes, header)) for n, header in enumerate(headers)],
        documents={CONFIG_FILE: partial(json_bytes, config), **tokenizer_documents(source)},
        entry=CONFIG_FILE,
        tensors=[
            TensorInfo(name, shape, text, size, *place(rank, offset))
            for rank, file in enumerate(layout.ranks)
            for name, shape, text, size, offset in file.labels
        ],
        notes=[*schemes.notes, *notes],
    )


_OPTIONS = ("bits", "block", "sym", "method", "calib", "sm", "tp")
TARGET = Target("trtllm", _OPTIONS, choose_schemes, _plan)
