"""`jaxconv.json`: where an output came from, how it was made, and which files are ours."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import json_bytes, read_settings
from jaxconv.recipe import Recipe
from jaxconv.version import __version__

MANIFEST = "jaxconv.json"
FORMAT_VERSION = 1


def render_manifest(
    target: str, source: str, revision: str | None, recipe: Recipe, files: Sequence[str]
) -> bytes:
    return json_bytes(
        {
            "format_version": FORMAT_VERSION,
            "tool_version": __version__,
            "target": target,
            "source": source,
            "revision": revision,
            "recipe": recipe.document(),
            "files": list(files),
        }
    )


def read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / MANIFEST
    if not path.exists():
        return None
    manifest = read_settings(path)
    match manifest:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise JaxconvError(f"{path} has format version {version}; upgrade jaxconv to read it")
        case {"format_version": int(), "source": str(), "recipe": dict(), "files": list()}:
            return manifest
    raise JaxconvError(f"{path} is damaged: it lacks a format version, source, recipe or file list")
