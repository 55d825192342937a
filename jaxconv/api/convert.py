"""`jaxconv.convert`."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxconv.api.add_adapters import add_adapters
from jaxconv.api.order import Order
from jaxconv.api.writing import Writing, write
from jaxconv.engine.run import Progress
from jaxconv.engine.threads import Threads
from jaxconv.errors import check_switches, explaining_os_errors
from jaxconv.reports import Conversion
from jaxconv.sources.lora import Lora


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
    type: str | None = None,
    sm: int | None = None,
    tp: int | None = None,
    visual_bits: int | None = None,
    visual_block: int | None = None,
    visual_sym: bool | None = None,
    text_only: bool | None = None,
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
    options = dict(locals())
    del options["device"], options["dry_run"], options["progress"]  # how to work, not what to write
    started, order = time.perf_counter(), Order.parse(**options)
    check_switches(dry_run=dry_run)
    if order.only_adds_adapters:
        return add_adapters(order, dry_run)
    writing = Writing.plan(order, order.open())
    return write([writing], Threads(device), device, progress, dry_run=dry_run, started=started)[0]
