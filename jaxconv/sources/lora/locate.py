"""From what the user typed to an adapter."""

from pathlib import Path

from jaxconv.sources.lora.adapter import WEIGHT_FILES, Adapter, read_adapter
from jaxconv.sources.lora.settings import CONFIG_FILE
from jaxconv.sources.places import find_folder
from jaxconv.sources.tokenizer import FILE_PATTERNS


def open_adapter(source: str | Path, strength: float = 1) -> Adapter:
    folder, revision = find_folder(source, [CONFIG_FILE, *WEIGHT_FILES, *FILE_PATTERNS])
    return read_adapter(folder, strength, revision)
