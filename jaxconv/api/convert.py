"""`jaxconv.convert`."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jaxconv.api.adapters import Adapters
from jaxconv.api.add_adapters import add_adapters
from jaxconv.engine.plan import Plan
from jaxconv.engine.run import Progress, run
from jaxconv.engine.staging import check_destination, staged
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.families.registry import identify
from jaxconv.manifest import MANIFEST, render_manifest
from jaxconv.model.binding import bind
from jaxconv.recipe import Recipe
from jaxconv.reports import Conversion, bits_per_weight
from jaxconv.sources.locate import open_checkpoint, source_tokenizer
from jaxconv.sources.lora import Lora
from jaxconv.targets.mnn.reader import MnnFolder, model_folder
from jaxconv.targets.mnn.tokenizer import encode_tokenizer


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
    recipe: str | Path | None = None,
    runtime: str | None = None,
    lora: Lora = None,
    lora_split: bool = False,
    lora_scale: float | None = None,
    device: str = "auto",
    dry_run: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> Conversion:
    """Convert a model folder or hub id. Options are those of `jaxconv convert`.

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
    chosen = Recipe.load(None if recipe is None else Path(recipe).expanduser(), options)
    adapters = Adapters.open(lora, lora_split, lora_scale)
    output = Path(output).expanduser()
    if lora_split and chosen == Recipe() and MnnFolder.is_at(model_folder(source)):
        return add_adapters(model_folder(source), output, adapters.requests, dry_run, force)

    checkpoint = adapters.merged_into(open_checkpoint(source, check_config=identify))
    model = bind(checkpoint)
    tokenizer = encode_tokenizer(
        adapters.tokenizer(source_tokenizer(checkpoint, model.family.chat), checkpoint),
        model.architecture.vocabulary,
        legacy=chosen.legacy,
    )
    make_plan = partial(adapters.plan_mnn, checkpoint, model, tokenizer, chosen)
    plan = make_plan()

    files, size = [*plan.files, MANIFEST], sum(plan.sizes.values())
    check_destination(output, files, checkpoint.folder, force)
    if not dry_run:
        fields = adapters.manifest_fields(model, chosen)
        manifest = render_manifest(
            to, str(source), checkpoint.revision, chosen, plan.files, **fields
        )
        with staged(output, files, checkpoint.folder, force, manifest, size) as folder:
            plan = _write(plan, make_plan, folder, device, progress)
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
    make_plan: Callable[[set[str]], Plan],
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
        plan = make_plan(widened)
    return plan
