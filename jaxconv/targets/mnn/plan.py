"""Planning an MNN folder."""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any

from jaxconv.engine.plan import Plan
from jaxconv.files import json_bytes
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.recipe import Recipe
from jaxconv.targets.codes import regroup
from jaxconv.targets.mnn import config, flatbuffer
from jaxconv.targets.mnn.layout import LOOKUP_KEYS, Layout
from jaxconv.targets.mnn.network import build_net, net_json
from jaxconv.targets.mnn.schemes import choose_schemes
from jaxconv.targets.mnn.tokenizer import TokenizerFile


def plan_mnn(
    checkpoint: Checkpoint,
    model: Model,
    tokenizer: TokenizerFile,
    recipe: Recipe,
    widened: Collection[str] = (),
) -> Plan:
    schemes = choose_schemes(model, recipe, widened)
    model, architecture = regroup(model, schemes.kept), model.architecture
    layout = Layout(model, schemes.matrices, schemes.kept)
    net = cache(partial(build_net, model, layout, recipe.legacy))
    embedding = (
        _legacy_lookup(layout.embedding_config) if recipe.legacy else layout.embedding_config
    )
    model_config = {**config.model_config(architecture), **embedding, **tokenizer.llm_config}
    runtime_config = config.runtime_config(architecture, checkpoint.generation, tokenizer.name)
    documents: dict[str, Callable[[], bytes]] = {
        config.GRAPH_FILE: lambda: flatbuffer.encode(net()),
        f"{config.GRAPH_FILE}.json": lambda: net_json(net()),
        tokenizer.name: lambda: tokenizer.data,
        config.MODEL_CONFIG_FILE: partial(json_bytes, model_config),
        config.CONFIG_FILE: partial(json_bytes, runtime_config),
    }
    return Plan(
        sizes=layout.sizes,
        jobs=layout.jobs,
        pieces=layout.pieces,
        documents=documents,
        entry=config.CONFIG_FILE,
        tensors=layout.tensors,
        notes=[*schemes.notes, *config.runtime_notes(architecture), *tokenizer.notes],
    )


def _legacy_lookup(embedding: Mapping[str, Any]) -> Mapping[str, Any]:
    if lookup := embedding.get("tie_embeddings"):
        return {**embedding, "tie_embeddings": [lookup[key] for key in LOOKUP_KEYS]}
    return embedding
