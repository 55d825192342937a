"""An adapter's graph: the base's, with a branch after each adapted operator.

The runtime hands an operator the prepared weights of the base's operator with the same name, so
those names stay, and the new ones differ from all of them.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.targets.mnn.editor import NET, OPERATOR, SUBGRAPH, Editor, Written
from jaxconv.targets.mnn.lora.branch import Branch, Floats
from jaxconv.targets.mnn.lora.files import MAKER
from jaxconv.targets.mnn.schema import TABLES

MAX_GRAPH_BYTES = 2**31 - 2**28

_NAME, _INPUTS, _OUTPUTS = (TABLES["Op"][f].slot for f in ("name", "inputIndexes", "outputIndexes"))
_NET_MAKER, _NET_OPERATORS, _NET_TENSORS, _NET_SUBGRAPHS = (
    TABLES["Net"][field].slot for field in ("bizCode", "oplists", "tensorName", "subgraphs")
)
_SUBGRAPH_TENSORS, _SUBGRAPH_OPERATORS = (
    TABLES["SubGraphProto"][field].slot for field in ("tensors", "nodes")
)


def added_size(branches: Sequence[Branch]) -> int:
    size = sum(branch.size for branch in branches)
    if size > MAX_GRAPH_BYTES:
        raise JaxconvError("the adapter is too large for an MNN graph, which holds under 2 GiB")
    return size


def splice(graph: bytes, branches: Sequence[Branch]) -> bytes:
    try:
        return _Splicer(graph, branches).net()
    except (ValueError, TypeError, struct.error) as error:
        raise JaxconvError(f"the base's graph cannot be copied: {error}") from None


class _Splicer:
    def __init__(self, graph: bytes, branches: Sequence[Branch]) -> None:
        self._editor = Editor(graph, added_size(branches))
        self._waiting = {branch.site.operator: branch for branch in branches}

    def net(self) -> bytes:
        editor = self._editor
        changes = self._lists(editor.root, _NET_OPERATORS, _NET_TENSORS)
        changes[_NET_MAKER] = editor.put("string", MAKER)
        if self._waiting:  # experts are subgraphs
            subgraphs = [
                editor.copy(old, SUBGRAPH, self._lists(old, _SUBGRAPH_OPERATORS, _SUBGRAPH_TENSORS))
                for old in editor.items(editor.root, _NET_SUBGRAPHS)
            ]
            changes[_NET_SUBGRAPHS] = editor.put("[Op]", subgraphs)
        if self._waiting:
            raise ValueError(f"it has no operator {next(iter(self._waiting))}")
        return editor.finish(editor.copy(editor.root, NET, changes))

    def _lists(self, graph: Written, operators_slot: int, tensors_slot: int) -> dict[int, Written]:
        editor = self._editor
        tensors: list[Written | str] = [*editor.items(graph, tensors_slot)]
        operators: list[Written] = []
        for old in editor.items(graph, operators_slot):
            branch = self._waiting.pop(editor.text(old, _NAME), None)
            operators += self._adapted(old, branch, tensors) if branch else [old]
        return {
            operators_slot: editor.put("[Op]", operators),
            tensors_slot: editor.put("[string]", tensors),
        }

    def _adapted(
        self, old: Written, branch: Branch, tensors: list[Written | str]
    ) -> Iterator[Written]:
        """The last operator takes over the old one's output, so no reader of that changes."""
        editor, prefix = self._editor, f"{branch.site.operator}/lora_"
        (x,), (result,) = editor.indexes(old, _INPUTS), editor.indexes(old, _OUTPUTS)

        def tensor(step: str) -> int:
            tensors.append(prefix + step)
            return len(tensors) - 1

        y = tensor("base")
        yield editor.copy(old, OPERATOR, {_OUTPUTS: editor.put("[int32]", [y])})
        affine = branch.affine()
        if factors := branch.factors():
            a, b, offset = factors
            narrow, wide, total = tensor("A"), tensor("B"), tensor("add") if affine else result
            yield self._operator(
                prefix + "A", [x], narrow, self._convolution(a, np.zeros_like(a[:, 0]))
            )
            yield self._operator(prefix + "B", [narrow], wide, self._convolution(b, offset))
            add = {"type": "BinaryOp", "main_type": "BinaryOp", "main": {"opType": "ADD"}}
            yield self._operator(prefix + "add", [y, wide], total, add)
            y = total
        if affine:
            gain, shift = (editor.put("[float32]", values) for values in affine)
            main = {"channels": len(affine[0]), "scaleData": gain, "biasData": shift}
            scale = {"type": "Scale", "main_type": "Scale", "main": main}
            yield self._operator(prefix + "scale", [y], result, scale)

    def _operator(self, name: str, inputs: list[int], output: int, kind: dict[str, Any]) -> Written:
        fields = {"name": name, "inputIndexes": inputs, "outputIndexes": [output], **kind}
        return self._editor.put("Op", fields)

    def _convolution(self, weight: Floats, bias: Floats) -> dict[str, Any]:
        main = {
            "common": {"outputCount": weight.shape[0], "inputCount": weight.shape[1]},
            "weight": self._editor.put("[float32]", weight),
            "bias": self._editor.put("[float32]", bias),
        }
        return {"type": "Convolution", "main_type": "Convolution2D", "main": main}
