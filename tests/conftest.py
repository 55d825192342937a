import gc
import os
import subprocess
import sys

import jax
import pytest
import torch

from tests.support.models import Tiny

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # test processes share a card
torch.set_num_threads(1)  # and the cores


def pytest_configure(config):
    # Much of the time is XLA's, so all processes of the tests share what they compile.
    settings = {
        "jax_compilation_cache_dir": str(config.cache.mkdir("jax")),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)
    # Runtimes spin their threads, and those of two workers would keep each other from running.
    if (worker := getattr(config, "workerinput", None)) and hasattr(os, "sched_setaffinity"):
        cores, number = sorted(os.sched_getaffinity(0)), int(worker["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, cores[number :: worker["workercount"]] or cores)


def pytest_collection_finish():
    # Or the collector keeps walking all of torch, transformers and JAX's caches.
    gc.freeze()
    gc.set_threshold(50_000)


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
def side_package(request, unavailable):
    """Gives a folder with a release that cannot share the tests' environment."""

    def install(name, version, *more):
        folder = request.config.cache.mkdir(f"{name}-{version}")
        if not list(folder.glob("*.dist-info")):
            options = ["--quiet", "--no-deps", "--upgrade", "--target", folder, *more]
            command = [sys.executable, "-m", "pip", "install", *options, f"{name}=={version}"]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                unavailable(f"{name} {version} cannot be installed: {done.stderr}")
        return folder

    return install


@pytest.fixture(scope="session")
def old_wheel(side_package):
    return side_package("mnn", "3.4.0")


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


@pytest.fixture
def little_text(monkeypatch):
    """Calibration on 1,024 tokens."""
    monkeypatch.setattr("jaxconv.calibration.text.SEQUENCES", 16)
    monkeypatch.setattr("jaxconv.calibration.text.LENGTH", 64)
