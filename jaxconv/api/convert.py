"""`jaxconv.convert`."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from jaxconv.api.add_adapters import add_adapters
from jaxconv.api.planning import Planned, plan_source
from jaxconv.api.source import open_source
from jaxconv.engine.plan import Plan
from jaxconv.engine.run import Progress, run
from jaxconv.engine.staging import check_destination, staged
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.files import json_bytes
from jaxconv.manifest import MANIFEST, new_manifest
from jaxconv.recipe import Recipe
from jaxconv.reports import Conversion, bits_per_weight
from jaxconv.sources.lora import Lora, open_requests
from jaxconv.targets.mnn.reader import MnnFolder, model_folder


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
    `progress` is called from worker threads with the weights done and their total.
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
    replan = partial(plan_source, opened, chosen, split)
    planned = replan(())
    plan = planned.plan
    files, size = [*plan.files, MANIFEST], sum(plan.sizes.values())
    check_destination(output, files, planned.origin, force)
    if not dry_run:
        manifest = new_manifest(
            to,
            str(source),
            planned.revision,
            chosen,
            plan.files,
            tokenizer=tokenizer and str(tokenizer),
            adapters=[*(request.record() for request in merged), *planned.split],
            altered_modules=planned.altered_modules,
        )
        with staged(output, files, planned.origin, force, json_bytes(manifest), size) as folder:
            plan = _write(plan, replan, folder, device, progress)
            size = sum((folder / name).stat().st_size for name in files)
    return Conversion(
        output=output,
        load=output / plan.entry,
        size=size,
        bits_per_weight=bits_per_weight(plan.tensors),
        seconds=time.perf_counter() - started,
        dry_run=dry_run,
        notes=plan.notes,
        tensors=plan.tensors,
    )


def _write(
    plan: Plan,
    replan: Callable[[set[str]], Planned],
    folder: Path,
    device: str,
    progress: Progress | None,
) -> Plan:
    """Run the plan. Headers cannot show a scale that overflows, so that takes a second one."""
    widened: set[str] = set()
    while overflowed := run(plan, folder, device, progress):
        if again := [job for job in overflowed if job.module in widened]:
            raise JaxconvError(f"tensor {again[0].tensor.name} needs a scale too large for float32")
        widened.update(job.module for job in overflowed)
        plan = replan(widened).plan
    return plan
