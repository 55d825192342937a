"""The whole graph: its inputs and outputs around the forward pass."""

from dataclasses import replace

from jaxconv.model import forward
from jaxconv.model.model import Model
from jaxconv.targets.onnx.graph import Graph
from jaxconv.targets.onnx.layout import Layout
from jaxconv.targets.onnx.names import INPUT_IDS, LOGITS, MASK, POSITIONS
from jaxconv.targets.onnx.ops import Inputs, OnnxOps


def build_graph(model: Model, layout: Layout) -> bytes:
    architecture, graph = model.architecture, Graph()
    ids = graph.input(INPUT_IDS, "int64", ("batch", "tokens"))
    mask = graph.input(MASK, "int64", ("batch", "total"))
    if architecture.prefix:
        both = graph.input(POSITIONS, "int64", ("batch", 2, "tokens"))
        positions = [both.then("Gather", axis, axis=1) for axis in range(2)]
    else:
        positions = [graph.input(POSITIONS, "int64", ("batch", "tokens"))]

    ops = OnnxOps(model, layout, graph, Inputs(mask, positions))
    hidden = forward.embed(architecture, ops.embed(ids))
    for index, layer in enumerate(architecture.layers):
        hidden = forward.decoder_layer(replace(ops, layer=index), layer, hidden)
    logits = forward.logits(ops, architecture, hidden).then("Identity", name=LOGITS)
    graph.output(logits, ("batch", "tokens", architecture.vocabulary))
    return graph.finish()
