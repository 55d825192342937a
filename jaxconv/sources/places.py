"""Telling a folder from a hub id."""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxconv.errors import JaxconvError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?", re.ASCII)


def find_folder(place: str | Path, patterns: Sequence[str]) -> tuple[Path, str | None]:
    """A local folder; or a hub repository's files that match `patterns`, and its commit.

    A hub id is `owner/name` or `owner/name@revision`. A `Path` is always local.
    """
    path = Path(place).expanduser()
    if path.is_dir():
        return path, None
    if path.exists():
        raise JaxconvError(f"{path} is a file; give the folder that holds it")
    if isinstance(place, Path) or not _HUB_ID.fullmatch(place):
        raise JaxconvError(f"{place} is neither a folder nor a hub id such as owner/name")

    from jaxconv.sources.hub import snapshot  # slow to import

    repository, _, revision = place.partition("@")
    folder = snapshot(repository, revision or None, patterns)
    return folder, folder.name


def pinned(place: str, revision: str) -> str:
    return f"{place.partition('@')[0]}@{revision}"
