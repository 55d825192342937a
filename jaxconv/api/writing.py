"""Carrying out orders that share a source, which is then read once for all of them."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from jaxconv.api.order import Order
from jaxconv.api.planning import Draft
from jaxconv.api.source import FolderSource, origin_of
from jaxconv.calibration.spool import clear_leftover, spool_beside, temporary_spool
from jaxconv.engine.run import Progress, Workers, run
from jaxconv.engine.staging import check_destination, check_file_destination, staged
from jaxconv.files import json_bytes
from jaxconv.manifest import MANIFEST, RECIPE_FILE
from jaxconv.reports import Conversion, bits_per_weight
from jaxconv.sources.opened import CheckpointSource
from jaxconv.targets.outputs import recorded_manifest


@dataclass
class Writing:
    """An order that has been planned, and whose destination has been checked."""

    order: Order
    draft: Draft

    @classmethod
    def plan(cls, order: Order, source: CheckpointSource | FolderSource) -> "Writing":
        manifest = order.manifest(origin_of(source)[1], order.recipe)
        writing = cls(order, Draft(source, order.target, order.recipe, order.split, manifest))
        writing.check_destination()
        return writing

    @property
    def saved(self) -> list[str]:
        return [RECIPE_FILE] if self.order.recipe.target_bpw else []

    @property
    def files(self) -> list[str]:
        return [*self.draft.planned.plan.files, *self.saved]

    def check_destination(self) -> None:
        order, origin, files = self.order, origin_of(self.draft.source)[0], self.files
        if order.target.is_file:
            check_file_destination(order.output, origin, order.force, recorded_manifest)
        else:
            check_destination(order.output, [*files, MANIFEST], origin, order.force)

    def staged(self) -> AbstractContextManager[Path]:
        order, planned, revision = self.order, self.draft.planned, origin_of(self.draft.source)[1]
        further = (self.files, planned.split, planned.altered_modules)
        manifest = json_bytes(order.manifest(revision, self.draft.recipe, *further))
        size, alone = sum(planned.plan.sizes.values()), planned.plan.entry * order.target.is_file
        return staged(order.output, self.check_destination, manifest, size, alone)

    def report(self, seconds: float, dry_run: bool) -> Conversion:
        plan, output, tensors = self.draft.planned.plan, self.order.output, None
        size, load = sum(plan.sizes.values()), output / plan.entry
        if self.order.target.is_file:
            load, tensors = output, [replace(info, file=output.name) for info in plan.tensors]
        elif not dry_run:
            size = sum((output / name).stat().st_size for name in (*self.files, MANIFEST))
        saved = [f"the widths chosen are in {output / name}" for name in self.saved if not dry_run]
        return Conversion(
            output=output,
            load=load,
            size=size,
            bits_per_weight=bits_per_weight(plan.tensors),
            seconds=seconds,
            dry_run=dry_run,
            notes=[*self.order.recipe.notes, *plan.notes, *saved],
            tensors=tensors or plan.tensors,
        )


def write(
    writings: Sequence[Writing],
    workers: Workers,
    device: str,
    progress: Progress | None,
    *,
    dry_run: bool = False,
    started: float | None = None,
) -> list[Conversion]:
    """They have one source, and one calibration text among those that need any."""
    started = started or time.perf_counter()
    with ExitStack() as stack:
        if waiting := [each for each in writings if each.order.recipe.needs_text]:
            _tune(waiting, stack, device, progress, dry_run)
        pending = {} if dry_run else {stack.enter_context(w.staged()): w for w in writings}
        for folder, writing in pending.items():
            for name in writing.saved:
                (folder / name).write_text(writing.draft.recipe.toml(), "utf-8")
        while pending:
            plans = {folder: writing.draft.planned.plan for folder, writing in pending.items()}
            overflowed = run(plans, workers, progress)
            pending = {folder: pending[folder] for folder in overflowed}
            for folder, writing in pending.items():
                writing.draft = writing.draft.widening(overflowed[folder])
    for writing in () if dry_run else writings:
        clear_leftover(writing.order.output)
    return [writing.report(time.perf_counter() - started, dry_run) for writing in writings]


def _tune(
    writings: Sequence[Writing],
    stack: ExitStack,
    device: str,
    progress: Progress | None,
    dry_run: bool,
) -> None:
    """Calibrated tensors last as long as `stack`."""
    from jaxconv.api import tuning  # imports JAX

    first, source = writings[0].order, tuning.needing_model(writings[0].draft.source)
    spool = stack.enter_context(temporary_spool() if dry_run else spool_beside(first.output))
    calibrator = tuning.open_calibrator(source, first.recipe.calib, spool, device, progress)
    drafts = tuning.tune([writing.draft for writing in writings], calibrator, calibrate=not dry_run)
    for writing, draft in zip(writings, drafts, strict=True):
        manifest = writing.order.manifest(origin_of(source)[1], draft.recipe)
        writing.draft = replace(draft, manifest=manifest)
