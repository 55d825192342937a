"""Reading the small text files that come with a model, within stated limits."""

import json
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError

MAX_TEXT_BYTES = 100 * 2**20
MAX_NESTING = 32
_LFS_POINTER = b"version https://git-lfs"


def user_path(given: str | Path) -> Path:
    """As in a shell, a `~` whose home is unknown stays as it is."""
    return Path(os.path.expanduser(given))  # noqa: PTH111  (pathlib's would raise)


def refuse_lfs_pointer(path: Path, start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise JaxconvError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`")


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise JaxconvError(f"{path} is {f'{kind}, not a file' if path.exists() else 'missing'}")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise JaxconvError(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    data = path.read_bytes()
    refuse_lfs_pointer(path, data)
    return data


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise JaxconvError(f"{path} is not UTF-8 text: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object of any depth. Settings, which get walked and copied, use `read_settings`."""
    return _parse(path, json.loads, "JSON")


def read_settings(path: Path) -> dict[str, Any]:
    return _check_nesting(path, read_json(path))


def read_optional(path: Path) -> dict[str, Any]:
    return read_settings(path) if path.exists() else {}


def read_toml(path: Path) -> dict[str, Any]:
    return _check_nesting(path, _parse(path, tomllib.loads, "TOML"))


def _parse(path: Path, loads: Callable[[str], Any], language: str) -> dict[str, Any]:
    try:
        document = loads(read_text(path))
    except ValueError as error:
        raise JaxconvError(f"{path} is not valid {language}: {error}") from None
    except RecursionError:
        raise _too_deep(path) from None
    if not isinstance(document, dict):
        raise JaxconvError(f"{path} must hold a {language} object")
    return document


def _check_nesting(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [document]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise _too_deep(path)
    return document


def _too_deep(path: Path) -> JaxconvError:
    return JaxconvError(f"{path} is nested deeper than the limit of {MAX_NESTING} levels")


def json_bytes(document: Any) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()
