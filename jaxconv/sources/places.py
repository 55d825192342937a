"""Telling a folder from a hub id."""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxconv.errors import JaxconvError
from jaxconv.files import user_path
from jaxconv.manifest import MANIFEST

# As it is typed, or pasted from a browser.
_HUB_ID = re.compile(
    r"(?:https://(?:huggingface|hf)\.co/)?(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:/(?:tree|blob|resolve)/main)?(?:/(?P<file>[^@]+\.gguf))?/?(?:@(?P<revision>.+))?",
    re.ASCII,
)


def find_folder(place: str | Path, patterns: Sequence[str]) -> tuple[Path, str | None]:
    """A local folder; or a hub repository's files that match `patterns`, and its commit.

    A hub id is `owner/name` or `owner/name@revision`. A `Path` is always local.
    """
    path = user_path(place)
    if path.is_dir():
        return path, None
    if path.exists():
        raise JaxconvError(f"{path} is a file; give the folder that holds it")
    if isinstance(place, Path) or not (named := _HUB_ID.fullmatch(place)):
        raise JaxconvError(f"{place} is neither a folder nor a hub id such as owner/name")

    from jaxconv.sources.hub import snapshot  # slow to import

    folder = snapshot(named["repository"], named["revision"], patterns)
    return folder, folder.name


def hub_file(place: str | Path) -> str | None:
    """The file of `owner/name/FILE.gguf`, unless the place is a local one or may have been."""
    named = None if isinstance(place, Path) else _HUB_ID.fullmatch(place)
    is_local = Path(str(place).partition("/")[0]).is_dir()
    return named["file"] if named and not is_local else None


def find_recorded(place: str, output: Path) -> Path | None:
    """A local path that an output's manifest holds as the user gave it, from a folder unknown.

    That was most likely the current one, or else one that the output lies in. Outputs are often
    named after their source, so another output is the last choice.
    """
    given = user_path(place)
    starts = (start / given for start in (Path(), *output.resolve().parents))
    found = [path for path in starts if path.exists()]
    return min(found, key=lambda path: (path / MANIFEST).exists(), default=None)


def pinned(place: str, revision: str) -> str:
    return f"{place.partition('@')[0]}@{revision}"
