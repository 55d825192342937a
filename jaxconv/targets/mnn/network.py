"""The whole graph: the runtime's inputs and outputs around the forward pass."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from jaxconv.families.architecture import Architecture
from jaxconv.model import forward
from jaxconv.model.model import Model
from jaxconv.targets.mnn.config import mask_window
from jaxconv.targets.mnn.graph import Graph, Value
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.legacy_ops import LegacyOps
from jaxconv.targets.mnn.names import HIDDEN_STATES
from jaxconv.targets.mnn.ops import Inputs, MnnOps


def build_net(model: Model, layout: Layout, legacy: bool) -> dict[str, Any]:
    architecture, graph = model.architecture, Graph(legacy)
    embeddings = graph.input("input_ids", [-1, 1, architecture.hidden], "DT_FLOAT")
    inputs = _prefix_inputs(graph) if architecture.prefix else _causal_inputs(graph, architecture)
    first_logit = graph.input("logits_index", [1], "DT_INT32")

    def keep(x: Value) -> Value:
        return x.slice(0, first_logit)

    subgraphs: list[dict[str, Any]] = []
    ops = (LegacyOps if legacy else MnnOps)(model, layout, graph, inputs, subgraphs.append)
    hidden = forward.embed(architecture, embeddings).packed(architecture.hidden)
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
        "extraInfo": {"version": "3.4.0" if legacy else "3.6.1"},
        "sourceType": "ONNX",  # selects ONNX's conventions for axes and broadcasting
        "outputName": ["logits", HIDDEN_STATES],
        "tensorName": tensors,
        "oplists": operators,
    } | ({"subgraphs": subgraphs} if subgraphs else {})


def _causal_inputs(graph: Graph, architecture: Architecture) -> Inputs:
    if mask_window(architecture):
        both = graph.input("attention_mask", [2, 1, 1, -1, -1], "DT_FLOAT")
        mask, window_mask = both.pick(0, axis=0), both.pick(1, axis=0)
    else:
        mask = window_mask = graph.input("attention_mask", [1, 1, -1, -1], "DT_FLOAT")
    positions = graph.input("position_ids", [1, -1], "DT_INT32")
    return Inputs([positions.as_float().reshape(1, -1, 1, 1)], mask, window_mask)


def _prefix_inputs(graph: Graph) -> Inputs:
    hidden = graph.input("attention_mask", [1, 1, -1, -1], "DT_INT32").as_float()
    both = graph.input("position_ids", [1, 2, -1], "DT_INT32").as_float()
    first, second = (both.pick(axis, axis=1).reshape(1, -1, 1, 1) for axis in (0, 1))
    # While decoding, the runtime's first position is one too low. The mask's width gives it right.
    length = (hidden * 0 + 1).reduce("SUM", 3).reshape(1, -1, 1, 1)
    in_prefix = (second * -1 + 1).relu()
    first = first * in_prefix + (length + second * -1 + -1) * (in_prefix * -1 + 1)
    mask = hidden * float(np.finfo(np.float32).min)
    return Inputs([first, second], mask, mask)


def net_json(net: dict[str, Any]) -> bytes:
    """An operator a line: readable, and far quicker to write than indented JSON."""
    return json.dumps(net).replace('{"type": "', '\n{"type": "').encode() + b"\n"
