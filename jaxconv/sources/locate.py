"""From what the user typed to a checkpoint."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.chat_formats import ChatFormat
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.sources.folder import read_folder
from jaxconv.sources.gguf import is_gguf, read_gguf, read_gguf_tokenizer
from jaxconv.sources.tokenizer import Tokenizer, load_tokenizer

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?", re.ASCII)


def open_checkpoint(
    source: str | Path, check_config: Callable[[Mapping[str, Any]], object] = lambda config: None
) -> Checkpoint:
    """A `Path` is always local. `check_config` can refuse a hub model before its download."""
    path = Path(source).expanduser()
    if path.is_dir():
        return read_folder(path)
    if is_gguf(path):
        return read_gguf(path)
    if path.exists():
        raise JaxconvError(f"{path} is a file; give the folder that holds config.json, or a GGUF")
    if path.suffix.lower() == ".gguf":
        raise JaxconvError(f"{path} is missing")
    if isinstance(source, Path) or not _HUB_ID.fullmatch(source):
        raise JaxconvError(f"{source} is neither a folder nor a hub id such as owner/name")

    from jaxconv.sources.hub import download  # slow to import

    folder = download(source, check_config)
    return read_folder(folder, revision=folder.name)


def source_tokenizer(checkpoint: Checkpoint, chat: ChatFormat | None = None) -> Tokenizer:
    """`chat` applies only if the source has no template of its own."""
    if checkpoint.folder.is_file():
        return read_gguf_tokenizer(checkpoint.folder, chat)
    return load_tokenizer(checkpoint.folder, checkpoint.config, chat=chat)
