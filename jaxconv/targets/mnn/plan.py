"""Planning an MNN folder."""

from collections.abc import Callable
from functools import cache, partial

from jaxconv.engine.plan import Plan
from jaxconv.files import json_bytes
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.targets.codes import Schemes
from jaxconv.targets.mnn import config, flatbuffer
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.names import CONFIG_FILE, GRAPH_FILE, MODEL_CONFIG_FILE
from jaxconv.targets.mnn.network import build_net, net_json
from jaxconv.targets.mnn.tokenizer import TokenizerFile


def plan_mnn(
    checkpoint: Checkpoint, model: Model, schemes: Schemes, tokenizer: TokenizerFile, legacy: bool
) -> Plan:
    architecture = model.architecture
    layout = Layout(model, schemes, legacy)
    net = cache(partial(build_net, model, layout, legacy))
    model_config = config.model_config(architecture) | layout.embedding_config
    model_config |= tokenizer.llm_config
    runtime_config = config.runtime_config(architecture, checkpoint.generation, tokenizer.name)
    documents: dict[str, Callable[[], bytes]] = {
        GRAPH_FILE: lambda: flatbuffer.encode(net()),
        f"{GRAPH_FILE}.json": lambda: net_json(net()),
        tokenizer.name: lambda: tokenizer.data,
        MODEL_CONFIG_FILE: partial(json_bytes, model_config),
        CONFIG_FILE: partial(json_bytes, runtime_config),
    }
    notes = [*schemes.notes, *config.runtime_notes(architecture), *tokenizer.notes]
    return layout.plan(documents, notes)
