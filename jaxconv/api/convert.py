"""`jaxconv.convert`."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxconv.api.add_adapters import add_adapters
from jaxconv.api.planning import plan_source, until_it_fits
from jaxconv.api.source import CheckpointSource, FolderSource, open_source
from jaxconv.calibration.spool import clear_leftover, spool_beside, temporary_spool
from jaxconv.engine.run import Progress, run
from jaxconv.engine.staging import check_destination, staged
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.files import json_bytes
from jaxconv.manifest import MANIFEST, RECIPE_FILE, new_manifest
from jaxconv.recipe import Recipe
from jaxconv.reports import Conversion, bits_per_weight
from jaxconv.sources.lora import Lora, open_requests
from jaxconv.targets.mnn.reader import MnnFolder, model_folder

if TYPE_CHECKING:
    from jaxconv.calibration.results import Calibrated


@explaining_os_errors()
def convert(
    source: str | Path,
    output: str | Path,
    *,
    to: str = "mnn",
    bits: int | None = None,
    block: int | None = None,
    sym: bool | None = None,
    scale_bits: int | None = None,
    head_bits: int | None = None,
    head_block: int | None = None,
    embed_bits: int | None = None,
    separate_embed: bool | None = None,
    recipe: str | Path | Mapping[str, Any] | None = None,
    method: str | None = None,
    calib: str | Path | None = None,
    target_bpw: float | None = None,
    runtime: str | None = None,
    tokenizer: str | Path | None = None,
    lora: Lora = None,
    lora_split: bool = False,
    lora_scale: float | None = None,
    device: str = "auto",
    dry_run: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> Conversion:
    """Convert a model. Options are those of `jaxconv convert`.

    `lora` is an adapter's folder or hub id, a list of them, or a mapping from names to them.
    `progress` is called, from any thread, with a stage's name, its work done and its total.
    Raises `JaxconvError` for anything that cannot be converted faithfully.
    """
    started = time.perf_counter()
    if to != "mnn":
        raise JaxconvError(f"`to` must be mnn, not {to!r}")
    options = {
        "bits": bits,
        "block": block,
        "sym": sym,
        "scale_bits": scale_bits,
        "head_bits": head_bits,
        "head_block": head_block,
        "embed_bits": embed_bits,
        "separate_embed": separate_embed,
        "runtime": runtime,
        "method": method,
        "calib": calib,
        "target_bpw": target_bpw,
    }
    chosen = Recipe.load(recipe, options)
    requests = open_requests(lora, lora_scale)
    if not requests and (lora_split or lora_scale is not None):
        raise JaxconvError(f"--lora-{'split' if lora_split else 'scale'} needs --lora")
    merged, split = ([], requests) if lora_split else (requests, [])
    output = Path(output).expanduser()
    if split and chosen == Recipe() and not tokenizer and MnnFolder.is_at(model_folder(source)):
        return add_adapters(model_folder(source), output, split, dry_run, force)

    opened = open_source(source, tokenizer, [request.adapter for request in merged])
    planned = plan_source(opened, chosen, split, ())
    saved = [RECIPE_FILE] if chosen.target_bpw else []
    files = [*planned.plan.files, *saved, MANIFEST]
    check_destination(output, files, planned.origin, force)
    with _tuned(
        opened, chosen, bool(split), None if dry_run else output, device, progress
    ) as tuned:
        final, calibrated = tuned
        replan = partial(plan_source, opened, final, split, calibrated=calibrated)
        planned = replan(()) if chosen.needs_text else planned
        size = sum(planned.plan.sizes.values())
        if not dry_run:
            manifest = new_manifest(
                to,
                str(source),
                planned.revision,
                final,
                [*planned.plan.files, *saved],
                tokenizer=tokenizer and str(tokenizer),
                adapters=[*(request.record() for request in merged), *planned.split],
                altered_modules=planned.altered_modules,
            )
            with staged(output, files, planned.origin, force, json_bytes(manifest), size) as folder:
                for name in saved:
                    (folder / name).write_text(final.toml(), "utf-8")
                write = partial(run, folder=folder, device=device, progress=progress)
                planned = until_it_fits(planned, replan, write)
                size = sum((folder / name).stat().st_size for name in files)
    plan = planned.plan
    notes = [*plan.notes, *(f"the widths chosen are in {output / n}" for n in saved if not dry_run)]
    return Conversion(
        output=output,
        load=output / plan.entry,
        size=size,
        bits_per_weight=bits_per_weight(plan.tensors),
        seconds=time.perf_counter() - started,
        dry_run=dry_run,
        notes=notes,
        tensors=plan.tensors,
    )


@contextmanager
def _tuned(
    source: CheckpointSource | FolderSource,
    recipe: Recipe,
    split: bool,
    output: Path | None,
    device: str,
    progress: Progress | None,
) -> Iterator[tuple[Recipe, "Calibrated | None"]]:
    """The final recipe, and calibrated tensors that last for the block. A dry run has no output."""
    if not recipe.needs_text:
        yield recipe, None
        if output:
            clear_leftover(output)
        return

    from jaxconv.api import tuning  # imports JAX

    source = tuning.needing_model(source)
    with spool_beside(output) if output else temporary_spool() as spool:
        calibrator = tuning.open_calibrator(source, recipe, spool, device, progress)
        recipe = tuning.meet_target(source, recipe, calibrator)
        task = tuning.task_for(source.model, recipe, split=split)
        yield recipe, calibrator.calibrate([task])[0] if task and output else None
