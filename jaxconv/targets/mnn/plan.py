"""Planning an MNN folder."""

from collections.abc import Callable
from functools import cache, partial

from jaxconv.engine.plan import Plan
from jaxconv.files import json_bytes
from jaxconv.recipe import ENCODER_OPTIONS, SCHEME_OPTIONS, Recipe
from jaxconv.sources.opened import CheckpointSource
from jaxconv.targets.codes import Schemes
from jaxconv.targets.mnn import config, flatbuffer
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.names import CONFIG_FILE, GRAPH_FILE, MODEL_CONFIG_FILE
from jaxconv.targets.mnn.network import build_net
from jaxconv.targets.mnn.schemes import choose_schemes
from jaxconv.targets.mnn.tokenizer import encode_tokenizer
from jaxconv.targets.target import Manifest, Target


def _plan(source: CheckpointSource, schemes: Schemes, recipe: Recipe, manifest: Manifest) -> Plan:
    model, architecture, legacy = source.model, source.model.architecture, recipe.legacy
    bound = source.bind_encoders() if model.family.media and not recipe.text_only else None
    parts, rows = bound.parts if bound else None, architecture.vocabulary
    tokenizer = encode_tokenizer(source.tokenizer, rows, legacy=legacy, in_pieces=bool(bound))
    layout = Layout(model, schemes, legacy, bfloat16=bool(bound and bound.talker))
    net = cache(partial(build_net, model, layout, legacy, parts))
    model_config = config.model_config(architecture) | layout.embedding_config
    model_config |= tokenizer.llm_config
    runtime_config = config.runtime_config(
        architecture, source.checkpoint.generation, tokenizer.name
    )
    others: list[Plan] = []
    if bound:
        from jaxconv.targets.mnn.encoders import media_config, plan_encoders

        others = plan_encoders(bound, recipe, schemes.widened)
        model_config |= media_config(bound.parts, model)
        runtime_config |= config.ENCODER_SETTINGS
    if bound and bound.talker:
        from jaxconv.sources.voices import read_voices
        from jaxconv.targets.mnn.speech import default_voice, plan_talker

        voices = read_voices(source.checkpoint.folder)
        others.append(plan_talker(bound.talker, voices, recipe, schemes.widened))
        runtime_config["talker_speaker"] = default_voice(voices)
    documents: dict[str, Callable[[], bytes]] = {
        GRAPH_FILE: lambda: flatbuffer.encode(net()),
        f"{GRAPH_FILE}.json": lambda: flatbuffer.as_json(net()),
        tokenizer.name: lambda: tokenizer.data,
        MODEL_CONFIG_FILE: partial(json_bytes, model_config),
        CONFIG_FILE: partial(json_bytes, runtime_config),
    }
    notes = [*schemes.notes, *config.runtime_notes(architecture), *tokenizer.notes]
    return layout.plan(documents, notes).joined(others)


_OPTIONS = (*SCHEME_OPTIONS, *ENCODER_OPTIONS, "runtime", "target_bpw")
TARGET = Target("mnn", _OPTIONS, choose_schemes, _plan)
