"""From an open source to a plan, with the graphs of any split adapters."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from jaxconv.api.source import FolderSource
from jaxconv.engine.plan import Plan
from jaxconv.errors import JaxconvError
from jaxconv.families.family import Media
from jaxconv.model.model import Model
from jaxconv.recipe import ENCODER_OPTIONS, Recipe
from jaxconv.sources.lora import Request
from jaxconv.sources.opened import CheckpointSource
from jaxconv.targets.codes import Schemes, regroup
from jaxconv.targets.mnn.lora.existing import FolderHost
from jaxconv.targets.mnn.lora.fresh import ModelHost, altered_modules
from jaxconv.targets.mnn.lora.matching import Host
from jaxconv.targets.mnn.lora.plan import plan_graphs
from jaxconv.targets.mnn.names import GRAPH_FILE
from jaxconv.targets.mnn.requantize import plan_requantized
from jaxconv.targets.target import Manifest, Target

if TYPE_CHECKING:
    from jaxconv.calibration.results import Calibrated


@dataclass(frozen=True)
class Planned:
    plan: Plan
    altered_modules: Sequence[str]
    split: Sequence[dict[str, Any]]
    """The manifest's records of split adapters."""
    written: tuple[Model, Schemes] | None = None
    """With its rows and columns in their stored order. An MNN folder gives no model."""


@dataclass(frozen=True)
class Draft:
    """All that a plan follows from."""

    source: CheckpointSource | FolderSource
    target: Target
    recipe: Recipe
    split: Sequence[Request] = ()
    manifest: Manifest = field(default_factory=dict)
    calibrated: "Calibrated | None" = None
    widened: frozenset[str] = frozenset()

    @cached_property
    def planned(self) -> Planned:
        if isinstance(self.source, FolderSource):
            return self._plan_folder(self.source)
        return self._plan_checkpoint(self.source)

    def widening(self, overflowed: Collection[str]) -> "Draft":
        """Headers cannot show a scale that overflows, so that takes a second plan."""
        for job in self.planned.plan.jobs:
            if job.module in overflowed and job.module in self.widened:
                raise JaxconvError(f"tensor {job.tensor.name} needs a scale too large for float32")
        return replace(self, widened=self.widened.union(overflowed))

    def _plan_folder(self, source: FolderSource) -> Planned:
        folder, manifest = source.folder, source.manifest
        if self.target.name != "mnn":
            raise JaxconvError(
                f"{folder.path} is an MNN folder, which does not say what model it holds; "
                f"write {self.target.name} from its source"
            )
        for option in self.recipe.document().keys() & {*ENCODER_OPTIONS, "text_only"}:
            raise JaxconvError(f"an MNN folder keeps any encoders as they are; drop `{option}`")
        plan = plan_requantized(folder, source.modules, self.recipe, self.widened)
        plan = replace(plan, notes=[*plan.notes, *source.notes])
        carried = [each for each in manifest.get("adapters", ()) if each.get("file") in plan.files]
        planned = Planned(plan, manifest.get("altered_modules", ()), carried)
        return self._with_split(planned, lambda: FolderHost(folder, manifest), folder.graph_file)

    def _plan_checkpoint(self, source: CheckpointSource) -> Planned:
        model, folded = source.model, []
        self._check_media(model.family.media)
        source.tokenizer.check_fits(model.architecture.vocabulary)
        schemes = self.target.choose_schemes(model, self.recipe, self.widened)
        if calibrated := self.calibrated:
            model, folded = calibrated.apply(model), calibrated.having("folded")
            kept = [*schemes.kept, *calibrated.modules]
            schemes = replace(schemes, kept=kept, notes=[*schemes.notes, *calibrated.notes()])
        written = regroup(model, schemes.kept)
        plan = self.target.plan(replace(source, model=written), schemes, self.recipe, self.manifest)
        plan = replace(plan, notes=[*plan.notes, *source.tokenizer.notes])
        altered = list(dict.fromkeys([*altered_modules(written), *folded]))
        planned = Planned(plan, altered, [], (written, schemes))
        return self._with_split(planned, lambda: ModelHost(source.checkpoint, written), GRAPH_FILE)

    def _check_media(self, media: Media | None) -> None:
        if not media or self.recipe.text_only:
            for option in self.recipe.document().keys() & ENCODER_OPTIONS:
                raise JaxconvError(f"`{option}` is for encoders, and this output has none")
            return
        obstacles = {
            "MNN cannot give images to this model's cross-attention": not media.encoders,
            f"{self.target.name} cannot hold this model's encoders": self.target.name != "mnn",
            "MNN runs a split adapter without this model's encoders": self.split,
        }
        for obstacle in filter(obstacles.get, obstacles):
            raise JaxconvError(f"{obstacle}; --text-only converts the language model alone")

    def _with_split(self, planned: Planned, host: Callable[[], Host], graph_file: str) -> Planned:
        if not self.split:
            return planned
        plan, base = planned.plan, cache(planned.plan.documents[graph_file])
        graphs = plan_graphs(self.split, host(), plan.files)
        documents = dict(plan.documents) | graphs.documents(base)
        documents[graph_file] = base
        plan = replace(plan, documents=documents, notes=[*plan.notes, *graphs.notes])
        return replace(planned, plan=plan, split=[*planned.split, *graphs.records])
