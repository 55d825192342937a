"""Matching a checkpoint's tensors to what its architecture needs, with none left over."""

import re
from collections.abc import Mapping
from functools import cache

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import (
    EMBEDDING,
    FINAL_NORM,
    HEAD,
    Architecture,
    Module,
    layer_scope,
)
from jaxconv.families.family import Family, Names
from jaxconv.families.registry import identify
from jaxconv.model.adjusted import plus_one, unit_rows
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.fused import Placement, placements, unstack_experts
from jaxconv.model.model import Model, Origin
from jaxconv.model.tensor import Tensor

# Values that some versions of a model's code saved, but that follow from the config.
_BUFFER = re.compile(
    r"\.(inv_freq|cos_cached|sin_cached|masked_bias|position_ids|causal_mask|future_mask"
    r"|(attn|attention|self_attn)\.bias)$"
)
_FLOATS = (None, "bfloat16", "float16", "float32")
_COMPARED_AT_ONCE = 2**20


def bind(checkpoint: Checkpoint) -> Model:
    """The language model. Any other part is left to `bind_encoders`."""
    family, architecture = identify(checkpoint.config)
    tensors = plain_tensors(checkpoint, family)
    if media := family.media:
        tensors = {name: tensor for name, tensor in tensors.items() if not media.is_part(name)}
        table, rows = f"{family.names.embedding}.weight", architecture.vocabulary
        if table in tensors and tensors[table].rows == rows + media.spare_rows:
            tensors[table] = tensors[table].take(range(rows))
    claims = Claims(tensors)
    model = bind_decoder(claims, family, architecture, architecture.hidden)
    claims.refuse_unused()
    return model


def bind_decoder(claims: "Claims", family: Family, architecture: Architecture, width: int) -> Model:
    """`width` is the embedding's."""
    binder = _Binder(claims, family.names, architecture)
    binder.bind_all(width)
    return Model(
        binder.weights, binder.biases, binder.origins, family=family, architecture=architecture
    )


def plain_tensors(checkpoint: Checkpoint, family: Family) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, tensor in unstack_experts(checkpoint.tensors).items():
        if (first := tensors.setdefault(family.spell(name), tensor)) is not tensor:
            raise JaxconvError(f"tensors {first.name} and {tensor.name} are for the same place")
    return tensors


class Claims:
    """Hands out tensors that have the shape asked for, and knows which are left."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = tensors
        self.unused = dict.fromkeys(tensors)

    def use(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in self.tensors:
            raise JaxconvError(f"tensor {name} is missing, and config.json calls for it")
        tensor = self.tensors[name]
        if tensor.dtype not in _FLOATS:
            raise JaxconvError(f"tensor {name} is {tensor.dtype}; bf16, fp16 or fp32 is needed")
        if tensor.shape != shape:
            raise JaxconvError(
                f"tensor {name} has shape {list(tensor.shape)}; config.json implies {list(shape)}"
            )
        self.unused.pop(name, None)
        return tensor

    def refuse_unused(self) -> None:
        unused = [name for name in self.unused if not _is_harmless(self.tensors[name], name)]
        if unused:
            others = f" (and {len(unused) - 1} more)" if len(unused) > 1 else ""
            raise JaxconvError(
                f"tensor {unused[0]}{others} has no place in the model that config.json describes"
            )


def _is_harmless(tensor: Tensor, name: str) -> bool:
    if _BUFFER.search(name):
        return True
    # AutoGPTQ gave every module a bias: one of zeros where the model has none.
    is_bias = name.endswith(".bias") and len(tensor.shape) == 1 and tensor.dtype is not None
    return is_bias and not tensor.read(0, tensor.rows)[0].any()


class _Binder:
    def __init__(self, claims: Claims, names: Names, architecture: Architecture) -> None:
        self.tensors, self.use = claims.tensors, claims.use
        self.names = names
        self.architecture = architecture
        root = names.layers.partition(".")[0] + "."
        self.omitted = "" if any(name.startswith(root) for name in self.tensors) else root
        self.weights: dict[str, Tensor] = {}
        self.biases: dict[str, Tensor] = {}
        self.origins: dict[str, Origin] = {}

    def bind_all(self, width: int) -> None:
        names, architecture = self.names, self.architecture
        table = (architecture.vocabulary, architecture.hidden)
        # transformers 5 saves every family's head under Llama's name.
        embedding, head = self._first(names.embedding), self._first(names.head, HEAD)
        if architecture.tied:
            # Like transformers, let either tensor stand in for the other.
            embedding, head = self._first(embedding, head), self._first(head, embedding)

        self._bind_whole(Module(EMBEDDING, (table[0], width)), embedding)
        placed = cache(lambda layer: placements(layer, architecture.hidden, names))
        for index, layer in enumerate(architecture.layers):
            prefix = f"{names.layers}.{index // architecture.repeats}.".removeprefix(self.omitted)
            for placement in placed(layer):
                self._bind(placement, layer_scope(index), prefix)
        norm = architecture.norm.module(FINAL_NORM, architecture.hidden)
        self._bind_whole(norm, self._first(names.norm))
        self._bind_whole(Module(HEAD, table), head)
        if architecture.head_bias:
            self.biases[HEAD] = self.use(f"{names.head}.bias", table[:1])

        if architecture.unit_head:
            self.weights[HEAD] = unit_rows(self.weights[HEAD])
        elif architecture.tied and _same_values(self.weights[HEAD], self.weights[EMBEDDING]):
            self.weights[HEAD] = self.weights[EMBEDDING]

    def _first(self, *sources: str) -> str:
        spelled = [source.removeprefix(self.omitted) for source in sources]
        return next((name for name in spelled if f"{name}.weight" in self.tensors), spelled[0])

    def _bind_whole(self, module: Module, source: str) -> None:
        self._bind(Placement(module, source, module.shape[0]))

    def _bind(self, placement: Placement, scope: str = "", prefix: str = "") -> None:
        module, source, rows = placement.module, prefix + placement.source, placement.rows
        name = scope + module.name
        weight = self.use(f"{source}.weight", (placement.total, *module.shape[1:]))
        if len(module.shape) == 1 and self.architecture.norm.plus_one:
            weight = plus_one(weight)
        self.weights[name] = weight if rows is None else weight.take(rows)
        self.origins[name] = Origin(source, rows)
        if module.bias:
            bias = self.use(f"{source}.bias", (placement.total,))
            self.biases[name] = bias if rows is None else bias.take(rows)


def _same_values(first: Tensor, second: Tensor) -> bool:
    if first is second:
        return True
    if first.decoder != second.decoder:
        return False
    step = max(_COMPARED_AT_ONCE // first.columns // 8, 1) * 8
    for start in range(0, first.rows, step):
        stop = min(start + step, first.rows)
        for a, b in zip(first.read(start, stop), second.read(start, stop), strict=True):
            # Comparing bytes is many times faster than comparing 16-bit floats.
            if a.tobytes() != b.tobytes() and not (
                a.dtype != b.dtype and np.array_equal(a.astype(np.float64), b.astype(np.float64))
            ):
                return False
    return True
