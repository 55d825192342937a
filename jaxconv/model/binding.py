"""Matching a checkpoint's tensors to what its architecture needs, with none left over."""

import re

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
from jaxconv.families.family import Names
from jaxconv.families.registry import identify
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.model.tensor import Tensor

# Values that some versions of a model's code saved, but that follow from the config.
_BUFFER = re.compile(
    r"\.(inv_freq|cos_cached|sin_cached|masked_bias|position_ids|causal_mask"
    r"|(attn|attention|self_attn)\.bias)$"
)
_FLOATS = (None, "bfloat16", "float16", "float32")
_COMPARED_AT_ONCE = 2**20


def bind(checkpoint: Checkpoint) -> Model:
    family, architecture = identify(checkpoint.config)
    binder = _Binder(checkpoint, family.names, architecture)
    binder.bind_all()
    unused = [name for name in binder.unused if not _BUFFER.search(name)]
    if unused:
        others = f" (and {len(unused) - 1} more)" if len(unused) > 1 else ""
        raise JaxconvError(
            f"tensor {unused[0]}{others} has no place in the model that config.json describes"
        )
    return Model(family, architecture, binder.weights, binder.biases)


class _Binder:
    def __init__(self, checkpoint: Checkpoint, names: Names, architecture: Architecture) -> None:
        self.tensors = checkpoint.tensors
        self.names = names
        self.architecture = architecture
        self.base = names.base if any(n.startswith(names.base) for n in self.tensors) else ""
        self.unused = dict.fromkeys(self.tensors)
        self.weights: dict[str, Tensor] = {}
        self.biases: dict[str, Tensor] = {}

    def bind_all(self) -> None:
        names, architecture = self.names, self.architecture
        table = (architecture.vocabulary, architecture.hidden)
        embedding, head = self.base + names.embedding, names.head
        if architecture.tied:
            # Like transformers, let either tensor stand in for the other.
            embedding, head = self._first(embedding, head), self._first(head, embedding)

        self._bind(Module(EMBEDDING, table), embedding)
        for index, layer in enumerate(architecture.layers):
            for module in layer.modules(architecture.hidden):
                source = f"{self.base}{names.layers}.{index}.{names.in_layer(module.name)}"
                self._bind(module, source, layer_scope(index))
        self._bind(
            architecture.norm.module(FINAL_NORM, architecture.hidden), self.base + names.norm
        )
        self._bind(Module(HEAD, table), head)
        if architecture.tied and _same_values(self.weights[HEAD], self.weights[EMBEDDING]):
            self.weights[HEAD] = self.weights[EMBEDDING]

    def _first(self, *sources: str) -> str:
        return next((name for name in sources if f"{name}.weight" in self.tensors), sources[0])

    def _bind(self, module: Module, source: str, scope: str = "") -> None:
        self.weights[scope + module.name] = self._use(f"{source}.weight", module.shape)
        if module.bias:
            self.biases[scope + module.name] = self._use(f"{source}.bias", module.shape[:1])

    def _use(self, name: str, shape: tuple[int, ...]) -> Tensor:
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


def _same_values(first: Tensor, second: Tensor) -> bool:
    if first is second:
        return True
    if first.decoder != second.decoder:
        return False
    step = max(_COMPARED_AT_ONCE // first.columns, 1)
    for start in range(0, first.rows, step):
        stop = min(start + step, first.rows)
        for a, b in zip(first.read(start, stop), second.read(start, stop), strict=True):
            # Comparing bytes is many times faster than comparing 16-bit floats.
            if a.tobytes() != b.tobytes() and (a.astype(np.float32) != b.astype(np.float32)).any():
                return False
    return True
