"""An MNN folder as the host of adapters, with no source at hand to say what its operators are."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families import architecture as parts
from jaxconv.files import read_bytes, read_settings
from jaxconv.model.tensor import Tensor
from jaxconv.sources.lora import Adapter
from jaxconv.targets.mnn.lora.branch import Site
from jaxconv.targets.mnn.lora.matching import Linear, resized
from jaxconv.targets.mnn.lora.structure import Operator, modules_by_structure
from jaxconv.targets.mnn.names import module_name
from jaxconv.targets.mnn.reader import MnnFolder, Placed

_FROM_SOURCE = "convert the base's source with --lora and --lora-split instead"
_WRAPPERS = re.compile(r"^((model|language_model)\.)+")
# Projections whose rows are those of several operators, one after another.
_FUSED = {
    "self_attn.qkv_proj": (parts.QUERY, parts.KEY, parts.VALUE),
    "self_attn.W_pack": (parts.QUERY, parts.KEY, parts.VALUE),
    "mlp.gate_up_proj": (parts.GATE, parts.UP),
}
# These options of MNN's exporter move scales between layers, which changes each layer's input.
_EXPORT_OPTIONS, _RESCALING = "export_args.json", ("awq", "smooth", "omni")


class FolderHost:
    def __init__(self, folder: MnnFolder, manifest: Mapping[str, Any]) -> None:
        self._folder = folder
        self._altered = manifest.get("altered_modules", ())
        self._graph = folder.path / folder.graph_file
        self._refuse_rescaled()
        try:
            self._operators = self._find_linears()
        except KeyError:
            raise JaxconvError(f"{self._graph} is damaged: an operator is incomplete") from None

    def graph(self) -> bytes:
        return read_bytes(self._graph)

    def linear(self, adapter: Adapter, module: str, tensor: Tensor) -> Linear:
        modules = self._pieces(_WRAPPERS.sub("", module))
        if not all(piece in self._operators for piece in modules):
            raise adapter.error(
                tensor, f"matches no linear operator of {self._graph}; if it should, {_FROM_SOURCE}"
            )
        if any(piece in self._altered for piece in modules):
            raise adapter.error(
                tensor, f"is for a layer that is stored reordered or rescaled; {_FROM_SOURCE}"
            )
        names = [self._operators[piece]["name"] for piece in modules]
        stored = [self._stored_for(name) for name in names]
        ends = list(accumulate(piece.weight.rows for piece in stored))
        sites = [
            Site(name, piece.weight, piece.bias, range(end - piece.weight.rows, end))
            for name, piece, end in zip(names, stored, ends, strict=True)
        ]
        return Linear((ends[-1], stored[0].weight.columns), sites)

    def check_copy(self, adapter: Adapter, name: str, copy: Tensor) -> bool:
        shape = self.linear(adapter, parts.HEAD, copy).shape
        if copy.shape != shape:
            raise resized(adapter, copy, shape)
        return False

    def _pieces(self, module: str) -> list[str]:
        for fused, pieces in _FUSED.items():
            if module.endswith(fused) and module not in self._operators:
                return [module.removesuffix(fused) + piece for piece in pieces]
        return [module]

    def _find_linears(self) -> Mapping[str, Operator]:
        linears = [op for op in self._folder.operators if op["type"] == "Convolution"]
        for name, count in Counter(op["name"] for op in linears).items():
            if count > 1:
                raise JaxconvError(
                    f"{self._graph} has {count} operators named {name}, "
                    "and MNN shares weights with an adapter by name"
                )
        named = {module_name(op["name"]): op for op in linears}
        if any(module.startswith(parts.layer_scope(0)) for module in named):
            return named
        if found := modules_by_structure(self._folder.operators):
            return found
        raise JaxconvError(
            f"neither the names nor the structure of {self._graph} show its layers; {_FROM_SOURCE}"
        )

    @cached_property
    def _stored(self) -> dict[str, Placed]:
        return {stored.info.name: stored for stored in self._folder.contents()}

    def _stored_for(self, operator: str) -> Placed:
        if (name := module_name(operator)) not in self._stored:
            raise JaxconvError(
                f"{self._graph} keeps the weights of {operator} out of its weight file"
            )
        return self._stored[name]

    def _refuse_rescaled(self) -> None:
        path = self._folder.path / _EXPORT_OPTIONS
        options = read_settings(path) if path.exists() else {}
        for option in filter(options.get, _RESCALING):
            raise JaxconvError(
                f"{self._folder.path} was exported with --{option}, which rescales its layers; "
                f"{_FROM_SOURCE}"
            )
