"""Adding split adapters to an MNN folder that exists, whose own files are never changed."""

import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jaxconv.api.order import Order
from jaxconv.engine.amending import amending
from jaxconv.engine.staging import check_destination, staged
from jaxconv.errors import JaxconvError
from jaxconv.manifest import MANIFEST, new_manifest, read_manifest, with_adapters
from jaxconv.recipe import Recipe
from jaxconv.reports import Conversion, bits_per_weight
from jaxconv.targets.mnn.lora.existing import FolderHost
from jaxconv.targets.mnn.lora.files import is_our_adapter
from jaxconv.targets.mnn.lora.plan import plan_graphs
from jaxconv.targets.mnn.names import CONFIG_FILE, model_folder
from jaxconv.targets.mnn.reader import MnnFolder

Documents = Mapping[str, Callable[[], bytes]]
Records = Sequence[dict[str, Any]]

# Smaller files are copied, so that editing one folder's config leaves the other's alone.
_LINKED_FROM_BYTES = 2**24


def add_adapters(order: Order, dry_run: bool) -> Conversion:
    started = time.perf_counter()
    source, output, force = model_folder(order.source), order.output, order.force
    folder, manifest = MnnFolder.open(source), read_manifest(source)
    tensors = [stored.info for stored in folder.contents()]
    host = FolderHost(folder, manifest or {})
    graphs = plan_graphs(order.split, host, [folder.graph_file, folder.weight_file])
    documents, size = graphs.documents(host.graph), graphs.size
    notes = list(graphs.notes)

    if output.exists() and output.samefile(source):
        _add_in_place(source, documents, graphs.records, dry_run, force)
    else:
        folder.check_self_contained()
        notes += folder.left_behind()
        _add_to_copy(source, output, documents, graphs.records, size, dry_run, force)
    return Conversion(
        output=output,
        load=output / CONFIG_FILE,
        size=size if dry_run else sum((output / file).stat().st_size for file in documents),
        bits_per_weight=bits_per_weight(tensors),
        seconds=time.perf_counter() - started,
        dry_run=dry_run,
        notes=[*notes, f"the weights are unchanged; new: {', '.join(documents)}"],
        tensors=tensors,
    )


def _add_in_place(
    folder: Path, documents: Documents, records: Records, dry_run: bool, force: bool
) -> None:
    if dry_run:
        _check_replaceable(folder, documents, force)
        return
    with amending(folder) as write:
        _check_replaceable(folder, documents, force)
        for file, render in documents.items():
            write(file, render())
        if manifest := read_manifest(folder):
            write(MANIFEST, with_adapters(manifest, records))


def _add_to_copy(
    source: Path,
    output: Path,
    documents: Documents,
    records: Records,
    size: int,
    dry_run: bool,
    force: bool,
) -> None:
    _check_replaceable(source, documents, force=True)
    present = {p.name for p in source.iterdir() if p.is_file() and not p.name.startswith(".")}
    kept = sorted(present - {MANIFEST, *documents})
    files = [*kept, *documents, MANIFEST]
    check = partial(check_destination, output, files, source, force)
    check()
    if dry_run:
        return
    earlier = read_manifest(source) or new_manifest("mnn", str(source), None, Recipe(), [])
    manifest = with_adapters(earlier | {"files": kept}, records)
    with staged(output, check, manifest, size) as new:
        for file in kept:
            _link_or_copy((source / file).resolve(), new / file)
        for file, render in documents.items():
            (new / file).write_bytes(render())


def _check_replaceable(folder: Path, documents: Documents, force: bool) -> None:
    for path in (folder / file for file in documents):
        if os.path.lexists(path) and not is_our_adapter(path):
            raise JaxconvError(
                f"{path} is not an adapter that jaxconv wrote, so it is never replaced; "
                "choose another name with --lora NAME=DIR"
            )
        if path.exists() and not force:
            raise JaxconvError(f"{path} already exists; pass --force to replace it")


def _link_or_copy(old: Path, new: Path) -> None:
    if old.stat().st_size >= _LINKED_FROM_BYTES:
        with suppress(OSError):  # another file system, or one without links
            new.hardlink_to(old)
            return
    shutil.copyfile(old, new)
