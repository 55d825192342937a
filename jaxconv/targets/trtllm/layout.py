"""Giving every tensor its place in a safetensors file for each rank."""

import json
import math
import struct
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxconv.engine.floats import FloatEncoder
from jaxconv.engine.plan import Encoder
from jaxconv.families.architecture import HEAD
from jaxconv.model.model import Model
from jaxconv.model.tensor import Tensor
from jaxconv.scheme import Scheme
from jaxconv.sources.safetensors import DTYPES
from jaxconv.targets.codes import Schemes
from jaxconv.targets.trtllm.encoder import RowEncoder
from jaxconv.targets.trtllm.ranks import Entry
from jaxconv.targets.trtllm.schemes import splits_columns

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


class Layout:
    def __init__(self, model: Model, schemes: Schemes, ranks: int, sm: int | None) -> None:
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
