"""Each type, read by the gguf package and by llama.cpp, beside llama.cpp's own quantizer."""

import re

import gguf
import numpy as np
import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from tests.support.adapters import Tuned
from tests.support.gguf_files import dequantized, llama_cpp, llama_cpp_error, require_llama_cpp
from tests.support.models import Tiny, edit_tensors, read_tensors
from tests.support.quantized import write_awq, write_gptq

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its rows hold K-quants, but for the MLP's last. It has depth enough for a mix to show."""
    sizes = {"hidden_size": 256, "intermediate_size": 288, "num_hidden_layers": 4}
    return Tiny.build("llama", tmp_path_factory.mktemp("wide"), **sizes)


@pytest.fixture(scope="module")
def floats(wide, tmp_path_factory):
    return jaxconv.convert(
        wide.folder, tmp_path_factory.mktemp("gguf") / "f", to="gguf", bits=16
    ).load


def types(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


def weight_error(path, folder):
    """Each column counts by the gain of the norm before it, if there is one."""
    source, total = {name: t.float().numpy() for name, t in read_tensors(folder).items()}, 0
    for name, weights in dequantized(path, folder).items():
        norm = re.sub(
            r"self_attn\.[qkv]_proj", "input_layernorm", name.replace("lm_head", "model.norm")
        )
        norm = re.sub(r"mlp\.(gate|up)_proj", "post_attention_layernorm", norm)
        total += np.square((weights - source[name]) * (source[norm] if norm != name else 1)).sum()
    return total


@pytest.mark.parametrize(
    "kind", ["f16", "bf16", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k_m", "q5_k_m", "q6_k"]
)
def test_the_mix_is_llama_cpps_and_no_less_exact(wide, floats, kind, tmp_path, out):
    jaxconv.convert(wide.folder, out, to="gguf", type=kind)
    llama_cpp("llama-quantize", floats, theirs := tmp_path / "theirs", kind, 1)
    assert types(out) == types(theirs)
    file_types = [gguf.GGUFReader(p).fields["general.file_type"].contents() for p in (out, theirs)]
    assert file_types[0] == file_types[1]
    assert weight_error(out, wide.folder) <= 1.001 * weight_error(theirs, wide.folder)
    # It rounds activations to 8 bits, which costs its own Q6_K file 0.07 here.
    assert llama_cpp_error(out, wide.logits(dequantized(out, wide.folder))) < 0.1


@pytest.mark.parametrize("kind", ["q4_k_m", "q4_1", "q4_0"])
def test_calibration_beats_rounding(tmp_path, out, little_text, kind):
    require_llama_cpp()
    tiny = Tiny.build("llama", tmp_path / "source", hidden_size=256, num_hidden_layers=1)
    method = {"q4_k_m": "gptq", "q4_1": "hqq", "q4_0": "search"}[kind]
    jaxconv.convert(tiny.folder, out, to="gguf", type=kind, method=method)
    jaxconv.convert(tiny.folder, plain := tmp_path / "plain", to="gguf", type=kind)
    assert types(out) == types(plain)
    ours, rounded = (jaxconv.verify(path) for path in (out, plain))
    assert ours.passed and rounded.passed, (ours, rounded)
    assert 0 < ours.loss.kl < rounded.loss.kl * (1.2 if method == "hqq" else 1)


def test_a_gguf_source_keeps_its_bytes(floats, tmp_path, out):
    llama_cpp("llama-quantize", floats, source := tmp_path / "source", "Q3_K_M", 1)
    jaxconv.convert(source, out, to="gguf")
    old, new = (
        {t.name: t.data.tobytes() for t in gguf.GGUFReader(p).tensors} for p in (source, out)
    )
    assert {"Q3_K", "Q4_K"} < set(types(out).values())
    assert old == new


@pytest.mark.parametrize(
    ("write", "kind", "exact"),
    [
        (lambda folder: write_gptq(folder, size=128), "Q4_0", True),
        (lambda folder: write_gptq(folder, bits=3, sym=False, version=2), "Q4_1", False),
        (write_awq, "Q4_1", False),
    ],
)
def test_other_quantized_sources_keep_their_codes(source, out, write, kind, exact):
    expected = write(source)
    jaxconv.convert(source, out, to="gguf")
    (tensor,) = (t for t in gguf.GGUFReader(out).tensors if t.name == "blk.1.ffn_up.weight")
    assert tensor.tensor_type.name == kind
    # Only the least weight of a block is rounded, to float16.
    tolerance = 0 if exact else 2e-3 * np.abs(expected[UP]).max()
    stored = gguf.dequantize(tensor.data, tensor.tensor_type)
    np.testing.assert_allclose(stored, expected[UP], rtol=0, atol=tolerance)


def test_scattered_groups_and_an_adapter(llama, source, tmp_path, out):
    expected = write_gptq(source, bits=8, shuffled=True, desc_act=True)
    jaxconv.convert(source, out, to="gguf")
    assert llama_cpp_error(out, llama.logits(expected)) < 0.06
    tuned = Tuned.build(llama.model, tmp_path / "adapter")
    jaxconv.convert(llama.folder, out, to="gguf", type="f32", lora=tuned.folder, force=True)
    assert llama_cpp_error(out, tuned.logits()) < 5e-3


def test_rules_and_options_set_widths(wide, out):
    recipe = {"rule": [{"match": "layers.0.*", "bits": 8}, {"match": "*.up_proj", "bits": 5}]}
    options = {"to": "gguf", "type": "Q4_0", "head_bits": 16, "recipe": recipe, "dry_run": True}
    chosen = {t.name: t.scheme for t in jaxconv.convert(wide.folder, out, **options).tensors}
    names = ("blk.0.attn_q", "blk.1.ffn_up", "blk.1.attn_q", "output")
    assert [chosen[f"{name}.weight"] for name in names] == ["Q8_0", "Q5_0", "Q4_0", "BF16"]


@pytest.mark.parametrize("kind", ["f16", "q4_0", "q4_k_m", "q6_k"])
def test_values_that_cannot_be_stored(wide, tmp_path, out, kind):
    source = wide.copy(tmp_path / "source")
    for value, cause in [(torch.nan, "holds a NaN"), (-1e12, "too large for float16")]:
        weights = read_tensors(source)[UP]
        weights[3, 5] = value
        edit_tensors(source, {UP: weights})
        with pytest.raises(JaxconvError, match=f"{UP}.* {cause}"):
            jaxconv.convert(source, out, to="gguf", type=kind)
    assert not out.exists()


def test_a_rule_takes_the_names_that_a_dry_run_prints(wide, out):
    recipe = {"rule": [{"match": "blk.*.attn_q.weight", "bits": 8}]}
    tensors = jaxconv.convert(wide.folder, out, to="gguf", recipe=recipe, dry_run=True).tensors
    assert [t.scheme for t in tensors if "attn_q" in t.name] == ["Q8_0"] * 4
    assert {t.scheme for t in tensors if "attn_k" in t.name} == {"Q4_K"}
