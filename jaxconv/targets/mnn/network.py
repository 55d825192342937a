"""The whole graph: the runtime's inputs and outputs around the forward pass."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxconv.families.architecture import FINAL_NORM, Architecture
from jaxconv.families.media import with_position_sections
from jaxconv.model import forward
from jaxconv.model.model import Model
from jaxconv.targets.mnn.config import mask_window
from jaxconv.targets.mnn.graph import Graph, Value
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.legacy_ops import LegacyOps
from jaxconv.targets.mnn.mutual import with_mutual_pictures
from jaxconv.targets.mnn.names import HIDDEN_STATES
from jaxconv.targets.mnn.ops import Inputs, MnnOps

if TYPE_CHECKING:
    from jaxconv.model.encoders.parts import Parts


@dataclass
class Decoder:
    ops: MnnOps
    architecture: Architecture
    first_logit: Value

    @classmethod
    def open(
        cls,
        graph: Graph,
        model: Model,
        layout: Layout,
        sections: tuple[int, ...] = (),
        positions: tuple[int, ...] = (-1,),
    ) -> "Decoder":
        """Declares the inputs that follow the embeddings. `positions` is the shape of one axis."""
        architecture = with_position_sections(model.architecture, sections)
        if architecture.prefix:
            inputs = _prefix_inputs(graph)
        else:
            inputs = _causal_inputs(graph, architecture, [len(sections) or 1, *positions])
        ops = (LegacyOps if graph.legacy else MnnOps)(model, layout, graph, inputs)
        return cls(ops, architecture, graph.input("logits_index", [1], "DT_INT32"))

    def keep(self, x: Value) -> Value:
        return x.slice(0, self.first_logit)

    def run(self, hidden: Value, *, whole: bool = False) -> Value:
        """Unless `whole`, only for the tokens whose logits are asked for."""
        *body, last = self.architecture.layers
        for index, layer in enumerate(body):
            hidden = forward.decoder_layer(replace(self.ops, layer=index), layer, hidden)
        ops = replace(self.ops, layer=len(body))
        return forward.decoder_layer(ops, last, hidden, (lambda x: x) if whole else self.keep)


def build_net(
    model: Model, layout: Layout, legacy: bool, parts: "Parts | None" = None
) -> dict[str, Any]:
    architecture, graph, media = model.architecture, Graph(legacy), model.family.media
    rows = graph.input("input_ids", [-1, 1, architecture.hidden], "DT_FLOAT")
    decoder = Decoder.open(graph, model, layout, media.position_sections if media and parts else ())
    if parts and parts.pictures.mutual:
        rows, inputs = with_mutual_pictures(rows, decoder.ops.inputs)
        decoder.ops = replace(decoder.ops, inputs=inputs)
    embedded, ops = forward.embed(architecture, rows).packed(architecture.hidden), decoder.ops
    if parts and parts.talker is not None:
        states = ops.norm(decoder.run(embedded, whole=True), FINAL_NORM, architecture.norm)
        logits = forward.scores(ops, architecture, decoder.keep(states))
        further = [(states + embedded).unpacked(1, -1, architecture.hidden, name="talker_embeds")]
    else:
        logits, further = forward.logits(ops, architecture, decoder.run(embedded)), []
    outputs = [logits.unpacked(1, -1, architecture.vocabulary, name="logits"), *further]
    return graph.net(outputs, [*(str(x.node.name) for x in outputs), HIDDEN_STATES])


def _causal_inputs(graph: Graph, architecture: Architecture, shape: list[int]) -> Inputs:
    if mask_window(architecture):
        both = graph.input("attention_mask", [2, 1, 1, -1, -1], "DT_FLOAT")
        mask, window_mask = both.take(0, axis=0), both.take(1, axis=0)
    else:
        mask = window_mask = graph.input("attention_mask", [1, 1, -1, -1], "DT_FLOAT")
    positions = graph.input("position_ids", shape, "DT_INT32").as_float()
    axes = (
        [positions.take(axis, axis=0) for axis in range(shape[0])] if shape[0] > 1 else [positions]
    )
    return Inputs([axis.reshape(1, -1, 1, 1) for axis in axes], mask, window_mask)


def _prefix_inputs(graph: Graph) -> Inputs:
    masked = graph.input("attention_mask", [1, 1, -1, -1], "DT_INT32").as_float()
    both = graph.input("position_ids", [1, 2, -1], "DT_INT32").as_float()
    first, second = (both.take(axis, axis=1).reshape(1, -1, 1, 1) for axis in (0, 1))
    # While decoding, the runtime's first position is one too low. The mask's width gives it right.
    length = (masked * 0 + 1).reduce("SUM", 3).reshape(1, -1, 1, 1)
    in_prefix = (second * -1 + 1).relu()
    first = first * in_prefix + (length + second * -1 + -1) * (in_prefix * -1 + 1)
    mask = masked * float(np.finfo(np.float32).min)
    return Inputs([first, second], mask, mask)
