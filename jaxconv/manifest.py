"""`jaxconv.json`: where an output came from, how it was made, and which files are ours."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import json_bytes, read_settings
from jaxconv.recipe import Recipe
from jaxconv.version import __version__

MANIFEST = "jaxconv.json"
RECIPE_FILE = "recipe.toml"
FORMAT_VERSION = 1


def new_manifest(
    target: str,
    source: str,
    revision: str | None,
    recipe: Recipe,
    files: Sequence[str],
    **further: Any,
) -> dict[str, Any]:
    """Further entries are left out when empty."""
    return {
        "format_version": FORMAT_VERSION,
        "tool_version": __version__,
        "target": target,
        "source": source,
        "revision": revision,
        "recipe": recipe.document(),
        **{key: value for key, value in further.items() if value},
        "files": list(files),
    }


def with_adapters(manifest: dict[str, Any], split: Sequence[dict[str, Any]]) -> bytes:
    """The manifest with these split adapters, in place of any that had their files."""
    files = [record["file"] for record in split]
    kept = [record for record in manifest.get("adapters", []) if record.get("file") not in files]
    listed = sorted({*map(str, manifest["files"]), *files})
    return json_bytes(manifest | {"adapters": [*kept, *split], "files": listed})


def read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / MANIFEST
    if not path.exists():
        return None
    return check_manifest(path, read_settings(path))


def parse_manifest(path: Path, text: str | bytes) -> dict[str, Any]:
    """One that the file at `path` carries."""
    try:
        return check_manifest(path, json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise JaxconvError(f"{path} has a damaged record of how it was made") from None


def check_manifest(path: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    match manifest:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise JaxconvError(f"{path} has format version {version}; upgrade jaxconv to read it")
        case {"format_version": int(), "source": str(), "recipe": dict(), "files": list()}:
            _check_list(path, manifest, "adapters", dict)
            _check_list(path, manifest, "altered_modules", str)
            if all(isinstance(manifest.get(key), str | None) for key in ("revision", "tokenizer")):
                return manifest
    raise JaxconvError(f"{path} is damaged: it lacks a format version, source, recipe or file list")


def _check_list(path: Path, manifest: dict[str, Any], key: str, kind: type) -> None:
    items = manifest.get(key, [])
    if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
        raise JaxconvError(f"{path} is damaged: `{key}` is not a list of {kind.__name__}")
