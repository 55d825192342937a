"""Tensors under their Hugging Face names, with what llama.cpp's converter did to them undone."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families.family import Names
from jaxconv.model.tensor import ArrayPlane, Tensor
from jaxconv.sources.gguf.architectures import EXPERT, Dialect, Values
from jaxconv.sources.gguf.conventions import EMBEDDING, FINAL_NORM, HEAD
from jaxconv.sources.safetensors import MAX_TENSORS

_OUTER = {EMBEDDING: Names.embedding, FINAL_NORM: Names.norm, HEAD: Names.head}
_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)", re.ASCII)


def restore(stored: Mapping[str, Tensor], dialect: Dialect, config: Values) -> dict[str, Tensor]:
    """A tensor with an unknown name keeps it, to be refused as unused."""
    if config.get("num_experts", 0) * len(stored) > 4 * MAX_TENSORS:
        raise JaxconvError(f"{config['num_experts']:,} experts a layer are over the tensor limit")
    tensors = (new for old in stored.values() for new in _restore(old, dialect, config))
    return {tensor.name: tensor for tensor in tensors}


def _restore(tensor: Tensor, dialect: Dialect, config: Values) -> Iterator[Tensor]:
    layer, module, part = match.groups() if (match := _NAME.fullmatch(tensor.name)) else [""] * 3
    names = dialect.layer_names if layer else _OUTER
    if module not in names:
        yield tensor
        return
    name = (f"{Names.layers}.{layer}." if layer else "") + f"{names[module]}.{part}"
    if EXPERT in name:
        rows = _share(tensor, config["num_experts"], "experts")
        for expert, start in enumerate(range(0, tensor.rows, rows)):
            yield replace(tensor.take(range(start, start + rows)), name=name.format(expert=expert))
        return
    if dialect.paired_rotation and module in ("attn_q", "attn_k"):
        heads = _share(tensor, config["head_dim"] // 2 * 2 or 2, "channels a head")
        tensor = tensor.take(_halves_apart(heads, tensor.rows))
    if dialect.norms_plus_one and module.endswith("norm") and len(tensor.shape) == 1:
        values = tensor.read(0, tensor.rows)[0].astype(np.float32)
        tensor = replace(tensor, planes=(ArrayPlane(values - np.float32(1)),))
    yield replace(tensor, name=name)


def _share(tensor: Tensor, count: int, what: str) -> int:
    if tensor.rows % count:
        raise JaxconvError(f"tensor {tensor.name} has {tensor.rows} rows, for {count} {what}")
    return tensor.rows // count


@lru_cache(maxsize=8)
def _halves_apart(heads: int, rows: int) -> NDArray[np.intp]:
    """Each head's even rows, then its odd ones."""
    return np.arange(rows).reshape(heads, -1, 2).swapaxes(1, 2).reshape(-1)
