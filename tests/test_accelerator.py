"""An accelerator's results beside the CPU's. They need no network, runtime or downloaded model."""

import json
import os

import jax
import numpy as np
import pytest

import jaxconv
from tests.support.models import TOKENS, Tiny, relative_error
from tests.support.program import contents, run_jaxconv
from tests.support.quantized import write_awq, write_gptq

DEVICE = jax.default_backend()
pytestmark = pytest.mark.skipif(DEVICE == "cpu", reason="JAX finds no accelerator")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1}
    return Tiny.build("llama", tmp_path_factory.mktemp("source"), **sizes)


def differing_share(source, folder, **options):
    """Of the bytes that hold weights."""
    data = []
    for device in (DEVICE, "cpu"):
        result = jaxconv.convert(source, folder / device, device=device, **options)
        files = sorted({result.load.parent / tensor.file for tensor in result.tensors})
        data.append(np.frombuffer(b"".join(path.read_bytes() for path in files), np.uint8))
    return np.mean(data[0] != data[1])


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 16},
        *({"to": "trtllm", "bits": b, "tp": 2} for b in (4, 8)),
        {"to": "gguf", "type": "f16"},
    ],
    ids=str,
)
def test_exact_schemes_give_the_same_bytes(tiny, tmp_path, options):
    assert differing_share(tiny.folder, tmp_path, **options) == 0


@pytest.mark.parametrize("write", [write_gptq, write_awq])
def test_kept_codes_give_the_same_bytes(tiny, tmp_path, write):
    write(source := tiny.copy(tmp_path / "source"))
    assert differing_share(source, tmp_path) == 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bits": 8, "sym": True, "block": 128},
        {"bits": 3, "block": 0},
        {"to": "gguf", "type": "q8_0"},
    ],
    ids=str,
)
def test_rounding_differs_only_at_near_ties(tiny, tmp_path, options):
    """Division is approximate on an accelerator."""
    assert differing_share(tiny.folder, tmp_path, **options) < 2e-3


def test_searches_and_calibration_lose_as_little(tiny, little_text):
    schemes = ["hqq", "q4_k_m", "q4_1", "to=onnx", "awq", "gptq", "target-bpw=6"]
    ours, cpus = (jaxconv.compare(tiny.folder, schemes, device=d).schemes for d in (DEVICE, "cpu"))
    for own, other in zip(ours, cpus, strict=True):
        assert own.weight_error == pytest.approx(other.weight_error, rel=0.02), own.scheme
        assert own.loss.kl == pytest.approx(other.loss.kl, rel=0.15), own.scheme


def test_products_have_full_precision(tiny):
    assert relative_error(jaxconv.load(tiny.folder).logits([TOKENS])[0], tiny.logits()) < 1e-4


def test_a_nan_is_found(tiny):
    for value in (np.nan, np.inf):
        array = np.ones((4096, 64), np.float32)
        array[77, 3] = value
        with pytest.raises(jaxconv.JaxconvError, match="NaN"):
            jaxconv.quantize(array)


def test_runs_repeat_and_leave_room_on_the_card(tiny, tmp_path):
    (text := tmp_path / "text.txt").write_text("The cat and the dog. " * 200)
    measuring = """
import os, json
leave = os._exit
def report(status):
    import jax
    print(json.dumps(jax.local_devices()[0].memory_stats()), flush=True)
    leave(status)
os._exit = report
"""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("XLA_")}
    for name in ("first", "second"):
        arguments = ["-o", tmp_path / name, "--method", "gptq", "--calib", text, "--quiet"]
        uncached = environment | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
        done = run_jaxconv("convert", tiny.folder, *arguments, before=measuring, env=uncached)
        assert done.returncode == 0, done.stderr
        memory = json.loads(done.stdout)
        assert 0 < memory["peak_bytes_in_use"] <= memory["peak_pool_bytes"] < 2**31
    assert contents(tmp_path / "first") == contents(tmp_path / "second")
