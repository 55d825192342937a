"""Opening everything that a conversion reads, in the same way for `convert` and for `verify`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.registry import identify
from jaxconv.manifest import read_manifest
from jaxconv.model.binding import bind
from jaxconv.model.model import Modules
from jaxconv.sources.locate import open_checkpoint, source_tokenizer
from jaxconv.sources.lora import Adapter, merge
from jaxconv.sources.lora.vocabulary import merged_tokenizer
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.places import find_folder
from jaxconv.sources.tokenizer import FILE_PATTERNS, load_tokenizer
from jaxconv.targets.mnn.lora.existing import FolderHost
from jaxconv.targets.mnn.lora.merged import merge_into_folder
from jaxconv.targets.mnn.names import model_folder
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.mnn.requantize import folder_modules


@dataclass(frozen=True)
class FolderSource:
    """An MNN folder, which has weights but does not say what model they are for."""

    folder: MnnFolder
    modules: Modules
    manifest: Mapping[str, Any]
    notes: Sequence[str]


def open_source(
    source: str | Path, tokenizer: str | Path | None, merged: Sequence[Adapter]
) -> CheckpointSource | FolderSource:
    if MnnFolder.is_at(path := model_folder(source)):
        if tokenizer:
            raise JaxconvError("an MNN folder keeps its tokenizer; drop --tokenizer")
        folder, manifest = MnnFolder.open(path), read_manifest(path) or {}
        modules, notes = folder_modules(folder), list[str]()
        if merged:
            modules, notes = merge_into_folder(modules, FolderHost(folder, manifest), merged)
        return FolderSource(folder, modules, manifest, notes)

    checkpoint = merge(open_checkpoint(source, check_config=identify), merged)
    model = bind(checkpoint)
    rows = model.architecture.vocabulary
    if tokenizer:
        place, _ = find_folder(tokenizer, FILE_PATTERNS)
        chosen = load_tokenizer(
            place, checkpoint.config, chat=model.family.chat, generation=checkpoint.generation
        )
        return CheckpointSource(checkpoint, model, chosen.without_image_tokens(rows), place)
    own = source_tokenizer(checkpoint, model.family.chat)
    chosen = merged_tokenizer(own, checkpoint, merged, model.family.chat)
    readable = checkpoint.folder if chosen is own and checkpoint.folder.is_dir() else None
    return CheckpointSource(checkpoint, model, chosen.without_image_tokens(rows), readable)


def origin_of(source: CheckpointSource | FolderSource) -> tuple[Path, str | None]:
    """Where its files are, and its commit if it came from the hub."""
    if isinstance(source, FolderSource):
        return source.folder.path, None
    return source.checkpoint.folder, source.checkpoint.revision
