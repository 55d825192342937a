from pathlib import Path

import pytest

from jaxconv.sources.tokenizer import FILE_PATTERNS


@pytest.fixture(scope="session")
def hub_tokenizer(unavailable):
    """Gives a folder with a hub model's tokenizer files, without its weights."""
    from huggingface_hub import snapshot_download

    def download(name):
        try:
            return Path(snapshot_download(name, allow_patterns=list(FILE_PATTERNS)))
        except Exception as error:
            unavailable(f"{name} cannot be downloaded: {error}")

    return download
