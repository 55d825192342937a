"""An MNN folder as the source. Its graph and tokenizer are kept, and its weights written anew.

That needs no knowledge of the model's family, so it serves whatever another exporter converted.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from jaxconv.engine.plan import Plan
from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD
from jaxconv.files import json_bytes, read_settings
from jaxconv.manifest import MANIFEST, RECIPE_FILE
from jaxconv.model.model import Modules, Origin
from jaxconv.recipe import Recipe
from jaxconv.targets.mnn.config import ACTIVATIONS_BY_BLOCK
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.names import CONFIG_FILE, MODEL_CONFIG_FILE, WEIGHT_FILE, module_name
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.mnn.relink import Links, relink, relink_json
from jaxconv.targets.mnn.schemes import choose_schemes

# What points at the old weights.
_STALE_KEYS = ("llm_model", "llm_weight", "embedding_file", "tie_embeddings")


def folder_modules(folder: MnnFolder) -> Modules:
    folder.check_self_contained()
    contents = folder.contents()
    weights, biases, origins = {}, {}, {}
    first_at: dict[tuple[str | None, int | None], str] = {}
    known = 0
    for stored in contents:
        name, info = stored.info.name, stored.info
        first = first_at.setdefault((info.file, info.offset), name)
        if name in weights:
            raise JaxconvError(f"{folder.path} has several operators named {name}")
        weights[name], origins[name] = stored.weight, Origin(first)
        if stored.bias:
            biases[name] = stored.bias
        stored.weight.read(0, 1)  # so that a record which cannot be decoded is refused now
        known += info.size * (first == name and info.file == folder.weight_file)

    tables = any(
        op["type"] == "Const" and "external" in op.get("main", {}) for op in folder.operators
    )
    if tables or known != (folder.path / folder.weight_file).stat().st_size:
        raise JaxconvError(
            f"{folder.path / folder.weight_file} holds data that jaxconv cannot move"
        )
    if HEAD not in weights:
        raise JaxconvError(f"{folder.path} has no operator that is named as a head")
    if weights.get(EMBEDDING, weights[HEAD]).columns != weights[HEAD].columns:
        raise JaxconvError(f"{folder.path}: `hidden_size` is not the width of the head")
    origins.setdefault(EMBEDDING, Origin(EMBEDDING))
    return Modules({EMBEDDING: weights[HEAD]} | weights, biases, origins)


def plan_requantized(
    folder: MnnFolder, modules: Modules, recipe: Recipe, widened: Collection[str] = ()
) -> Plan:
    fused = any(operator["type"] == "RoPE" for operator in folder.operators)
    if recipe.legacy and (folder.tokenizer_file.suffix != ".txt" or fused):
        raise JaxconvError(f"{folder.path} needs a later MNN than 3.4; convert its source instead")
    schemes = choose_schemes(modules, recipe, widened, bool(folder.settings.get("has_talker")))
    layout = Layout(modules, schemes, recipe.legacy)
    links = _links(folder, layout)

    documents: dict[str, Callable[[], bytes]] = {}
    copies: dict[str, Path] = {}
    notes = [*schemes.notes, *folder.left_behind()]
    replaced = {MANIFEST, RECIPE_FILE, *(str(stored.info.file) for stored in folder.contents())}
    for path in sorted(folder.path.iterdir()):
        if path.name in replaced or path.name.startswith(".") or not path.is_file():
            continue
        if path.name == folder.graph_file or _shares_weights(path):
            documents[path.name] = partial(relink, path, links)
        elif path.name == f"{folder.graph_file}.json":
            documents[path.name] = partial(relink_json, path, links)
        else:
            copies[path.name] = path

    files: dict[str, Any] = {"llm_model": folder.graph_file, "llm_weight": WEIGHT_FILE}
    # Encoders are copied, and it would garble any of their blocks that only x86 can run.
    if not folder.encoders and ACTIVATIONS_BY_BLOCK.keys().isdisjoint(folder.settings):
        files |= ACTIVATIONS_BY_BLOCK
    for name, entries in ((CONFIG_FILE, files), (MODEL_CONFIG_FILE, layout.embedding_config)):
        old = {k: v for k, v in read_settings(copies.pop(name)).items() if k not in _STALE_KEYS}
        documents[name] = partial(json_bytes, old | entries)
    return layout.plan(documents, notes, copies)


def _links(folder: MnnFolder, layout: Layout) -> Links:
    links: dict[str, Mapping[str, Any]] = {}
    for operator in folder.operators:
        if "external" in operator.get("main", {}):
            module = module_name(operator["name"])
            if module in layout.records:
                links[operator["name"]] = layout.records[module].convolution()
            else:
                links[operator["name"]] = {"external": layout.norms[module]}
    return links


def _shares_weights(path: Path) -> bool:
    """Adapters do. Encoders have a weight file of their own, or none."""
    return path.suffix == ".mnn" and not path.with_suffix(".mnn.weight").exists()
