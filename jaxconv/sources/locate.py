"""From what the user typed to a checkpoint."""

import glob
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.chat_formats import ChatFormat
from jaxconv.files import read_settings, user_path
from jaxconv.manifest import MANIFEST
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.sources.folder import FORMATS, SETTINGS_FILES, read_folder, weight_files
from jaxconv.sources.gguf import is_gguf, parts_pattern, read_gguf, read_gguf_tokenizer
from jaxconv.sources.lora.settings import CONFIG_FILE as _ADAPTER_CONFIG
from jaxconv.sources.places import find_folder, hub_file, pinned
from jaxconv.sources.quantized import split_config
from jaxconv.sources.tokenizer import FILE_PATTERNS, Tokenizer, load_tokenizer


def open_checkpoint(
    source: str | Path, check_config: Callable[[Mapping[str, Any]], object] = lambda config: None
) -> Checkpoint:
    """`check_config` can refuse a hub model before its weights are downloaded."""
    path = user_path(source)
    if is_gguf(path):
        return read_gguf(path)
    if file := hub_file(source):
        folder, revision = find_folder(source, [parts_pattern(file)])
        if not (folder / file).is_file():
            raise JaxconvError(f"{source} is missing: that hub model has no file {file}")
        return replace(read_gguf(folder / file), revision=revision)
    if path.suffix.lower() == ".gguf" and not path.exists():
        raise JaxconvError(f"{path} is missing")
    folder, revision = find_folder(source, [*SETTINGS_FILES, *FILE_PATTERNS, _ADAPTER_CONFIG])
    if not (folder / "config.json").exists():
        raise JaxconvError(f"{source}: config.json is missing{_hint(source, folder, revision)}")
    if revision:
        check_config(split_config(folder, read_settings(folder / "config.json"))[0])
        _download_weights(pinned(str(source), revision), folder)
    return read_folder(folder, revision)


def _hint(source: str | Path, folder: Path, revision: str | None) -> str:
    if (folder / _ADAPTER_CONFIG).exists():
        return "; this is an adapter, so convert its base model and give this with --lora"
    if (folder / MANIFEST).exists():
        return "; this is an output, and of those only mnn and gguf can be sources"
    files = ["FILE.gguf"] if revision else sorted(path.name for path in folder.glob("*.gguf"))
    place = str(source).partition("@")[0].rstrip("/")
    return f"; for a GGUF model, name its file, as in {place}/{files[0]}" if files else ""


def _download_weights(source: str, folder: Path) -> None:
    """Only in the first format that the repository has."""
    for kind in FORMATS:
        indexed = (folder / kind.index).exists()
        names = list(weight_files(folder, [kind.index])[1]) if indexed else [kind.file]
        if not all((folder / name).exists() for name in names):
            find_folder(source, [glob.escape(name) for name in names])
        if any((folder / name).exists() for name in names):
            return


def source_tokenizer(checkpoint: Checkpoint, chat: ChatFormat | None = None) -> Tokenizer:
    """`chat` applies only if the source has no template of its own."""
    if checkpoint.folder.is_file():
        return read_gguf_tokenizer(checkpoint.folder, chat)
    return load_tokenizer(checkpoint.folder, checkpoint.config, chat=chat)
