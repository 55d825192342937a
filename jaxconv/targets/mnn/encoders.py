"""The files for images and sound, and the settings that make the runtime use them."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from jaxconv.engine.plan import Plan
from jaxconv.families.media import with_position_sections
from jaxconv.model.encoders.binding import BoundEncoder, BoundParts
from jaxconv.model.encoders.parts import Parts, Tokens
from jaxconv.model.model import Model
from jaxconv.recipe import Recipe
from jaxconv.targets.mnn import flatbuffer
from jaxconv.targets.mnn.encoder_ops import MnnEncoderOps
from jaxconv.targets.mnn.graph import Graph
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.mutual import marked
from jaxconv.targets.mnn.names import PICTURE_KEY, VISUAL
from jaxconv.targets.mnn.schemes import encoder_schemes


def plan_encoders(bound: BoundParts, recipe: Recipe, widened: Collection[str]) -> list[Plan]:
    return [_plan(encoder, bound.parts, recipe, widened) for encoder in bound.encoders]


def _plan(bound: BoundEncoder, parts: Parts, recipe: Recipe, widened: Collection[str]) -> Plan:
    name, schemes = bound.encoder.name, encoder_schemes(bound, recipe, widened, bound.kernels)
    layout = Layout(bound, schemes, recipe.legacy, f"{name}.mnn.weight", tables=bound.tables)
    marks = name == VISUAL and parts.pictures.mutual
    graph: Callable[[], bytes] = partial(_graph, bound, layout, recipe.legacy, marks)
    return layout.plan({f"{name}.mnn": graph}, schemes.notes)


def _graph(bound: BoundEncoder, layout: Layout, legacy: bool, marks: bool) -> bytes:
    graph, encoder = Graph(legacy, fusing=False), bound.encoder
    inputs = [
        graph.input(each.name, list(each.shape), "DT_INT32" if each.integer_limit else "DT_FLOAT")
        for each in encoder.inputs
    ]
    # The runtime hands over a whole picture with its channels packed.
    pairs = zip(inputs, encoder.inputs, strict=True)
    given = [x.converted("NCHW") if each.is_picture else x for x, each in pairs]
    outputs: Any = encoder.forward(MnnEncoderOps(graph, layout), *given)
    if marks:
        outputs = [marked(outputs[0])]
    named = [x.named(name) for x, name in zip(outputs, encoder.outputs, strict=True)]
    return flatbuffer.encode(graph.net([*named, *inputs], encoder.outputs))


def media_config(parts: Parts, model: Model) -> dict[str, Any]:
    pictures = parts.pictures
    config = {
        "is_visual": True,
        "image_size": pictures.size,
        "image_size_unit": pictures.size,
        "image_mean": [255.0 * level for level in pictures.mean],
        "image_norm": [1 / (255 * level) for level in pictures.deviation],
        **_tokens(pictures.tokens, "image_pad", "vision"),
        PICTURE_KEY: {"fit": pictures.fit, "prompt": pictures.prompt, "marked": pictures.mutual},
    }
    if pictures.overview is not None:
        config |= {"global_image": pictures.overview, "image_max_size": pictures.largest}
    if (media := model.family.media) and media.position_sections:
        with_position_sections(model.architecture, media.position_sections)  # refuses bad ones
        config["is_mrope"] = True
    if parts.sounds:
        config |= {"is_audio": True, **_tokens(parts.sounds, "audio_pad", "audio")}
    return config | ({"has_talker": True} if parts.talker is not None else {})


def _tokens(tokens: Tokens, filler: str, kind: str) -> dict[str, int]:
    return {filler: tokens.filler, f"{kind}_start": tokens.start, f"{kind}_end": tokens.end}
