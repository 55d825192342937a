"""From an open source to a plan, with the graphs of any split adapters."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from jaxconv.api.source import CheckpointSource, FolderSource
from jaxconv.engine.plan import Plan
from jaxconv.recipe import Recipe
from jaxconv.sources.lora import Request
from jaxconv.targets.mnn.lora.existing import FolderHost
from jaxconv.targets.mnn.lora.fresh import ModelHost, altered_modules
from jaxconv.targets.mnn.lora.matching import Host
from jaxconv.targets.mnn.lora.plan import plan_graphs
from jaxconv.targets.mnn.names import GRAPH_FILE
from jaxconv.targets.mnn.plan import plan_mnn
from jaxconv.targets.mnn.requantize import plan_requantized
from jaxconv.targets.mnn.tokenizer import encode_tokenizer


@dataclass(frozen=True)
class Planned:
    plan: Plan
    origin: Path
    revision: str | None
    altered_modules: Sequence[str]
    split: Sequence[dict[str, Any]]
    """The manifest's records of split adapters."""


def plan_source(
    source: CheckpointSource | FolderSource,
    recipe: Recipe,
    split: Sequence[Request],
    widened: Collection[str],
) -> Planned:
    if isinstance(source, FolderSource):
        folder, manifest = source.folder, source.manifest
        plan = plan_requantized(folder, source.modules, recipe, widened)
        carried = [record for record in manifest.get("adapters", ()) if record.get("file")]
        planned = Planned(plan, folder.path, None, manifest.get("altered_modules", ()), carried)
        return _with_split(planned, split, lambda: FolderHost(folder, manifest), folder.graph_file)

    checkpoint, rows = source.checkpoint, source.model.architecture.vocabulary
    tokenizer = encode_tokenizer(source.tokenizer, rows, legacy=recipe.legacy)
    plan, written = plan_mnn(checkpoint, source.model, tokenizer, recipe, widened)
    planned = Planned(plan, checkpoint.folder, checkpoint.revision, altered_modules(written), [])
    return _with_split(planned, split, lambda: ModelHost(checkpoint, written), GRAPH_FILE)


def _with_split(
    planned: Planned, requests: Sequence[Request], host: Callable[[], Host], graph_file: str
) -> Planned:
    if not requests:
        return planned
    plan = planned.plan
    graphs, base = plan_graphs(requests, host(), plan.files), cache(plan.documents[graph_file])
    documents = dict(plan.documents) | graphs.documents(base)
    documents[graph_file] = base
    plan = replace(plan, documents=documents, notes=[*plan.notes, *graphs.notes])
    return replace(planned, plan=plan, split=[*planned.split, *graphs.records])
