"""From what the user typed to an adapter."""

from pathlib import Path

from jaxconv.errors import JaxconvError
from jaxconv.sources.locate import _HUB_ID
from jaxconv.sources.lora.adapter import WEIGHT_FILES, Adapter, read_adapter
from jaxconv.sources.lora.settings import CONFIG_FILE
from jaxconv.sources.tokenizer import FILE_PATTERNS


def open_adapter(source: str | Path, strength: float = 1) -> Adapter:
    """A folder, or a hub id with an optional `@revision`. A `Path` is always local."""
    path = Path(source).expanduser()
    if path.is_dir():
        return read_adapter(path, strength)
    if path.exists():
        raise JaxconvError(f"{path} is a file; give the folder that holds {CONFIG_FILE}")
    if isinstance(source, Path) or not _HUB_ID.fullmatch(source):
        raise JaxconvError(f"{source} is neither an adapter's folder nor a hub id")

    from jaxconv.sources.hub import _snapshot  # slow to import

    repository, _, revision = source.partition("@")
    folder = _snapshot(repository, revision or None, [CONFIG_FILE, *WEIGHT_FILES, *FILE_PATTERNS])
    return read_adapter(folder, strength, revision=folder.name)
