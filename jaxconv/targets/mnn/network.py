"""The whole graph: the runtime's inputs and outputs around the forward pass."""

import json
from dataclasses import replace
from typing import Any

from jaxconv.model import forward
from jaxconv.model.model import Model
from jaxconv.targets.mnn.graph import Graph, Value
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.names import HIDDEN_STATES
from jaxconv.targets.mnn.ops import MnnOps


def build_net(model: Model, layout: Layout) -> dict[str, Any]:
    architecture, graph = model.architecture, Graph()
    embeddings = graph.input("input_ids", [-1, 1, architecture.hidden], "DT_FLOAT")
    mask_dims = [2, 1, 1, -1, -1] if architecture.window else [1, 1, -1, -1]
    mask = graph.input("attention_mask", mask_dims, "DT_FLOAT")
    positions = graph.input("position_ids", [1, -1], "DT_INT32")
    first_logit = graph.input("logits_index", [1], "DT_INT32")

    def keep(x: Value) -> Value:
        return x.slice(0, first_logit)

    ops = MnnOps(model, layout, graph, positions, mask)
    hidden = embeddings.packed(architecture.hidden)
    *body, last = architecture.layers
    for index, layer in enumerate(body):
        hidden = forward.decoder_layer(replace(ops, layer=index), layer, hidden)
    hidden = forward.decoder_layer(replace(ops, layer=len(body)), last, hidden, keep)
    logits = forward.logits(ops, architecture, hidden)

    operators, tensors = graph.finish(
        logits.unpacked(1, -1, architecture.vocabulary, name="logits")
    )
    return {
        "bizCode": "jaxconv",
        "extraInfo": {"version": "3.6.1"},
        "sourceType": "ONNX",  # selects ONNX's conventions for axes and broadcasting
        "outputName": ["logits", HIDDEN_STATES],
        "tensorName": tensors,
        "oplists": operators,
    }


def net_json(net: dict[str, Any]) -> bytes:
    """An operator a line: readable, and far quicker to write than indented JSON."""
    return json.dumps(net).replace('{"type": "', '\n{"type": "').encode() + b"\n"
