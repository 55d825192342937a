"""The talker's files, and the voices that it can speak in."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from jaxconv.engine.floats import FloatEncoder
from jaxconv.engine.plan import Plan
from jaxconv.families.architecture import EMBEDDING
from jaxconv.model import forward
from jaxconv.model.encoders.talker import PROJECTION, Talker
from jaxconv.recipe import Recipe
from jaxconv.targets.mnn import flatbuffer
from jaxconv.targets.mnn.graph import Graph
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.names import TALKER, TALKER_EMBEDDING, VOICES
from jaxconv.targets.mnn.network import Decoder
from jaxconv.targets.mnn.schemes import encoder_schemes

Voices = Mapping[str, Mapping[str, NDArray[np.float32]]]

_RUNTIME_NAMES = {"ref_mel": "cond", "cond": "spk", "bos_token": "bos_token"}
_USUAL_VOICE = "Chelsie"  # the runtime's own default


def default_voice(voices: Voices) -> str:
    return _USUAL_VOICE if _USUAL_VOICE in voices else next(iter(voices))


def plan_talker(talker: Talker, voices: Voices, recipe: Recipe, widened: Collection[str]) -> Plan:
    scope = f"{TALKER}."
    own = {module.removeprefix(scope) for module in widened if module.startswith(scope)}
    schemes = encoder_schemes(talker.model, recipe, own, {})
    layout = Layout(talker.model, schemes, recipe.legacy, f"{TALKER}.mnn.weight", scope=scope)
    layout.place_floats(EMBEDDING, talker.embedding, FloatEncoder("bfloat16"), TALKER_EMBEDDING)
    documents = {
        f"{TALKER}.mnn": partial(_graph, talker, layout, recipe.legacy),
        f"{VOICES}.mnn": partial(_voices, voices, recipe.legacy),
    }
    return layout.plan(documents, schemes.notes)


def _graph(talker: Talker, layout: Layout, legacy: bool) -> bytes:
    graph, width = Graph(legacy), talker.embedding.columns
    rows = graph.input("inputs_embeds", [1, -1, width], "DT_FLOAT")
    decoder = Decoder.open(graph, talker.model, layout, talker.position_sections, (1, -1))
    hidden = decoder.run(decoder.ops.linear(rows.packed(width), PROJECTION))
    logits = forward.logits(decoder.ops, decoder.architecture, hidden)
    named = logits.unpacked(1, -1, decoder.architecture.vocabulary, name="logits")
    return flatbuffer.encode(graph.net([named], ["logits"]))


def _voices(voices: Voices, legacy: bool) -> bytes:
    graph = Graph(legacy)
    constants = [
        graph.constant(voice[key], name=f"{speaker}_{name}")
        for speaker, voice in voices.items()
        for key, name in _RUNTIME_NAMES.items()
    ]
    return flatbuffer.encode(graph.net(constants, [str(x.node.name) for x in constants]))
