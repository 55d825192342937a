import os
import subprocess
import sys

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
def unavailable():
    """Skips a test that lacks something from outside, except in CI."""
    return pytest.fail if os.environ.get("CI") == "true" else pytest.skip


@pytest.fixture(scope="session")
def old_wheel(request, unavailable):
    folder = request.config.cache.mkdir("mnn-3.4.0")
    if not (folder / "mnn-3.4.0.dist-info").exists():
        command = ["pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", str(folder)]
        done = subprocess.run([sys.executable, "-m", *command, "MNN==3.4.0"], capture_output=True)
        if done.returncode:
            unavailable(f"MNN 3.4.0 cannot be installed: {done.stderr.decode()}")
    return folder


@pytest.fixture(scope="session")
def hub(unavailable):
    """Gives a hub model's folder."""
    from huggingface_hub import snapshot_download

    def download(name):
        try:
            return snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
        except Exception as error:
            unavailable(f"{name} cannot be downloaded: {error}")

    return download
