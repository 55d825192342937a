"""An accelerator's results beside the CPU's. They need no network, runtime or downloaded model."""

import json
import os

import jax
import numpy as np
import pytest
import torch

import jaxconv
from jaxconv_kernels import fusion, packing
from tests.support.cases import BUILDERS
from tests.support.models import TOKENS, Tiny, edit_tensors, read_tensors, relative_error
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
        *({"to": "trtllm", "bits": b, "sm": 80, "tp": 2} for b in (4, 8)),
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


def test_gguf_sources_decode_alike(tiny, tmp_path):
    source = jaxconv.convert(tiny.folder, tmp_path / "source", to="gguf", type="q5_k_m").load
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


@pytest.mark.parametrize("kind", ["q4_0", "q5_1", "q4_k_m", "q5_k_m", "onnx", "hqq"])
def test_searched_grids_are_mostly_the_same(tiny, tmp_path, kind):
    others = {"onnx": {"to": "onnx"}, "hqq": {"method": "hqq"}}
    options = others.get(kind, {"to": "gguf", "type": kind})
    assert differing_share(tiny.folder, tmp_path, **options) < 0.02


@pytest.mark.parametrize("scheme", ["hqq", "search", "awq", "gptq", "q4_k_m,gptq", "target-bpw=6"])
def test_methods_lose_as_little(tiny, little_text, scheme):
    schemes = [scheme]
    ours, cpus = (jaxconv.compare(tiny.folder, schemes, device=d).schemes for d in (DEVICE, "cpu"))
    for own, other in zip(ours, cpus, strict=True):
        assert own.weight_error == pytest.approx(other.weight_error, rel=0.02), own.scheme
        assert own.loss.kl == pytest.approx(other.loss.kl, rel=0.15), own.scheme


def test_a_kernel_that_the_compiler_ruins_is_caught(tiny, tmp_path, monkeypatch):
    def ruined(codes, bits):
        return pack(codes * (fusion.platform() == "cpu"), bits)

    pack = packing.pack
    monkeypatch.setattr(packing, "pack", ruined)
    with pytest.raises(jaxconv.JaxconvError, match="and the CPU disagree"):
        jaxconv.convert(tiny.folder, tmp_path / "out", bits=7, block=16)


@pytest.mark.parametrize("case", ["llama", "qwen3_moe"])
def test_products_have_full_precision(tmp_path, case):
    tiny = BUILDERS[case](tmp_path)
    expected = tiny.model(torch.tensor([TOKENS])).logits[0].detach().numpy()
    assert relative_error(jaxconv.load(tiny.folder).logits([TOKENS])[0], expected) < 1e-4


@pytest.mark.parametrize("options", [{}, {"bits": 5}, {"to": "gguf", "type": "q4_0"}], ids=str)
def test_a_nan_is_found(tiny, tmp_path, options):
    source, name = tiny.copy(tmp_path / "source"), "model.layers.0.mlp.up_proj.weight"
    for value in (np.nan, -np.inf):
        weights = read_tensors(source)[name]
        weights[77, 3] = value
        edit_tensors(source, {name: weights})
        with pytest.raises(jaxconv.JaxconvError, match="NaN"):
            jaxconv.convert(source, tmp_path / "out", **options)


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
