import os

import pytest

from tests.support.models import Tiny


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """A tiny tied Llama, shared by the tests that leave it unchanged."""
    return Tiny.build("llama", tmp_path_factory.mktemp("llama"), tie_word_embeddings=True)


@pytest.fixture
def source(llama, tmp_path):
    """A copy of that Llama's folder, to tamper with."""
    return llama.copy(tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def hub():
    """Gives a hub model's folder. Without the hub the test is skipped, except in CI."""
    from huggingface_hub import snapshot_download

    def download(name):
        try:
            return snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
        except Exception as error:
            if os.environ.get("CI") == "true":
                raise
            pytest.skip(f"{name} cannot be downloaded: {error}")

    return download
