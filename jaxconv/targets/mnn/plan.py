"""Planning an MNN folder."""

from collections.abc import Callable, Collection
from functools import cache, partial

from jaxconv.engine.plan import Plan
from jaxconv.files import json_bytes
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.recipe import Recipe
from jaxconv.targets.mnn import config, flatbuffer
from jaxconv.targets.mnn.layout import Layout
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
    layout = Layout(model, schemes.matrices)
    net = cache(partial(build_net, model, layout))
    model_config = config.model_config(model) | layout.embedding_config | tokenizer.llm_config
    runtime_config = config.runtime_config(checkpoint.generation, tokenizer.name)
    documents: dict[str, Callable[[], bytes]] = {
        config.GRAPH_FILE: lambda: flatbuffer.encode(net()),
        f"{config.GRAPH_FILE}.json": lambda: net_json(net()),
        tokenizer.name: lambda: tokenizer.data,
        config.MODEL_CONFIG_FILE: partial(json_bytes, model_config),
        config.CONFIG_FILE: partial(json_bytes, runtime_config),
    }
    notes = [*schemes.notes, *tokenizer.notes]
    return Plan(
        layout.sizes,
        layout.jobs,
        layout.pieces,
        documents,
        config.CONFIG_FILE,
        layout.tensors,
        notes,
    )
