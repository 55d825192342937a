"""Planning an ONNX folder."""

from collections.abc import Callable
from functools import partial

from jaxconv.engine.plan import Plan
from jaxconv.files import json_bytes
from jaxconv.model.model import Model
from jaxconv.recipe import SCHEME_OPTIONS, Recipe
from jaxconv.sources.opened import CheckpointSource
from jaxconv.targets.codes import Schemes
from jaxconv.targets.onnx.genai import genai_config, genai_obstacle
from jaxconv.targets.onnx.layout import Layout
from jaxconv.targets.onnx.names import DATA_FILE, GENAI_FILE, GRAPH_FILE
from jaxconv.targets.onnx.schemes import choose_schemes
from jaxconv.targets.target import Manifest, Target
from jaxconv.targets.tokenizer_files import tokenizer_documents


def _plan(source: CheckpointSource, schemes: Schemes, recipe: Recipe, manifest: Manifest) -> Plan:
    layout, notes = Layout(source.model, schemes), list(schemes.notes)
    documents: dict[str, Callable[[], bytes]] = {
        GRAPH_FILE: partial(_graph, source.model, layout),
        **tokenizer_documents(source),
    }
    if obstacle := genai_obstacle(source.model.architecture):
        notes.append(f"there is no {GENAI_FILE}: onnxruntime-genai {obstacle}")
    else:
        documents[GENAI_FILE] = partial(json_bytes, genai_config(source))
    sizes = {DATA_FILE: layout.size}
    return Plan(sizes, layout.jobs, layout.pieces, documents, GRAPH_FILE, layout.tensors, notes)


def _graph(model: Model, layout: Layout) -> bytes:
    from jaxconv.targets.onnx.network import build_graph  # imports onnx

    return build_graph(model, layout)


TARGET = Target("onnx", SCHEME_OPTIONS, choose_schemes, _plan)
