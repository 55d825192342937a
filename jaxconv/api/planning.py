"""From an open source to a plan, with the graphs of any split adapters."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxconv.api.source import CheckpointSource, FolderSource
from jaxconv.engine.plan import Job, Plan
from jaxconv.errors import JaxconvError
from jaxconv.model.model import Model
from jaxconv.recipe import Recipe
from jaxconv.sources.lora import Request
from jaxconv.targets.codes import Schemes, regroup
from jaxconv.targets.mnn.lora.existing import FolderHost
from jaxconv.targets.mnn.lora.fresh import ModelHost, altered_modules
from jaxconv.targets.mnn.lora.matching import Host
from jaxconv.targets.mnn.lora.plan import plan_graphs
from jaxconv.targets.mnn.names import GRAPH_FILE
from jaxconv.targets.mnn.plan import plan_mnn
from jaxconv.targets.mnn.requantize import plan_requantized
from jaxconv.targets.mnn.schemes import choose_schemes
from jaxconv.targets.mnn.tokenizer import encode_tokenizer

if TYPE_CHECKING:
    from jaxconv.calibration.results import Calibrated


@dataclass(frozen=True)
class Planned:
    plan: Plan
    origin: Path
    revision: str | None
    altered_modules: Sequence[str]
    split: Sequence[dict[str, Any]]
    """The manifest's records of split adapters."""
    written: tuple[Model, Schemes] | None = None
    """With its rows and columns in their stored order. An MNN folder gives no model."""


def plan_source(
    source: CheckpointSource | FolderSource,
    recipe: Recipe,
    split: Sequence[Request],
    widened: Collection[str],
    calibrated: "Calibrated | None" = None,
) -> Planned:
    if isinstance(source, FolderSource):
        folder, manifest = source.folder, source.manifest
        plan = plan_requantized(folder, source.modules, recipe, widened)
        carried = [record for record in manifest.get("adapters", ()) if record.get("file")]
        planned = Planned(plan, folder.path, None, manifest.get("altered_modules", ()), carried)
        return _with_split(planned, split, lambda: FolderHost(folder, manifest), folder.graph_file)

    checkpoint, rows = source.checkpoint, source.model.architecture.vocabulary
    tokenizer = encode_tokenizer(source.tokenizer, rows, legacy=recipe.legacy)
    model, schemes, folded = source.model, choose_schemes(source.model, recipe, widened), []
    if calibrated:
        model, folded = calibrated.apply(model), calibrated.having("folded")
        kept, notes = [*schemes.kept, *calibrated.modules], [*schemes.notes, *calibrated.notes()]
        schemes = replace(schemes, kept=kept, notes=notes)
    written = regroup(model, schemes.kept)
    plan = plan_mnn(checkpoint, written, schemes, tokenizer, recipe.legacy)
    altered = list(dict.fromkeys([*altered_modules(written), *folded]))
    planned = Planned(plan, checkpoint.folder, checkpoint.revision, altered, [], (written, schemes))
    return _with_split(planned, split, lambda: ModelHost(checkpoint, written), GRAPH_FILE)


def until_it_fits(
    planned: Planned, replan: Callable[[set[str]], Planned], run: Callable[[Plan], list[Job]]
) -> Planned:
    """Run the plan. Headers cannot show a scale that overflows, so that takes a second one."""
    widened: set[str] = set()
    while overflowed := run(planned.plan):
        if again := [job for job in overflowed if job.module in widened]:
            raise JaxconvError(f"tensor {again[0].tensor.name} needs a scale too large for float32")
        widened.update(job.module for job in overflowed)
        planned = replan(widened)
    return planned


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
