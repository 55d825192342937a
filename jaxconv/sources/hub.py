"""Fetching files from the Hugging Face hub. Its client is slow to import, so this module is too."""

from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError, RevisionNotFoundError

from jaxconv.errors import JaxconvError


def snapshot(repository: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """The cached folder, which is named after its commit, with the files that match."""
    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=list(patterns)
            )
        )
    except (RepositoryNotFoundError, HFValidationError):
        raise JaxconvError(
            f"{repository} is neither a folder nor a hub model that you can read; "
            "for a gated or private one, run `hf auth login`"
        ) from None
    except RevisionNotFoundError:
        raise JaxconvError(f"{repository} has no branch, tag or commit {revision}") from None
    except Exception as error:  # the hub client passes on those of its HTTP library too
        reason = " ".join(str(error).split())
        raise JaxconvError(f"{repository} is no folder, and the hub failed: {reason}") from None
