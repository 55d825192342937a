"""Fetching from the Hugging Face hub only the files that a conversion reads."""

import glob
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

from jaxconv.errors import JaxconvError
from jaxconv.files import read_settings
from jaxconv.sources.folder import FORMATS, SETTINGS_FILES, weight_files
from jaxconv.sources.quantized import split_config
from jaxconv.sources.tokenizer import FILE_PATTERNS


def download(source: str, check_config: Callable[[Mapping[str, Any]], object]) -> Path:
    """The cached folder of `owner/name` or `owner/name@revision`, named after its commit."""
    repository, _, revision = source.partition("@")
    folder = _snapshot(repository, revision or None, [*SETTINGS_FILES, *FILE_PATTERNS])
    config, _ = split_config(folder, read_settings(folder / "config.json"))
    check_config(config)  # before gigabytes are downloaded
    for kind in FORMATS:
        if (folder / kind.index).exists():
            names = list(weight_files(folder, [kind.index])[1])
        else:
            names = [kind.file]
        if not all((folder / name).exists() for name in names):
            _snapshot(repository, folder.name, [glob.escape(name) for name in names])
        if any((folder / name).exists() for name in names):
            break
    return folder


def _snapshot(repository: str, revision: str | None, patterns: list[str]) -> Path:
    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=patterns
            )
        )
    except (RepositoryNotFoundError, HFValidationError):
        raise JaxconvError(
            f"{repository} is neither a folder nor a hub model that you can read; "
            "for a gated or private one, run `hf auth login`"
        ) from None
    except Exception as error:  # the hub client passes on those of its HTTP library too
        reason = " ".join(str(error).split())
        raise JaxconvError(f"{repository} is no folder, and the hub failed: {reason}") from None
