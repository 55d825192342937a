"""Every family and scheme in ONNX Runtime, driven as the docs describe the graph."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from jaxconv.targets.onnx.runtime import run_steps
from tests.support.cases import BUILDERS
from tests.support.models import PROMPT, TOKENS, Tiny, edit_tensors, read_tensors, relative_error
from tests.support.quantized import write_awq, write_gptq

STEPS = [TOKENS[:PROMPT], *([token] for token in TOKENS[PROMPT:])]
UP = "model.layers.1.mlp.up_proj.weight"


def stored_weights(folder):
    """Under transformers' names, decoded as the operator's schema says."""
    model = onnx.load(folder / "model.onnx")
    arrays = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    result = {}
    for name in (name.removesuffix(".scales") for name in arrays if name.endswith(".scales")):
        codes, scales = arrays.get(f"{name}.weight"), arrays[f"{name}.scales"].astype("f4")
        codes = arrays[f"{name}.weight.rows"] if codes is None else codes
        (bits,) = {
            attribute.i
            for node in model.graph.node
            if any(given.startswith(f"{name}.weight") for given in node.input)
            for attribute in node.attribute
            if attribute.name == "bits"
        }

        def fields(data, bits=bits):
            parts = np.stack([data & 15, data >> 4], -1) if bits == 4 else data
            return parts.reshape(len(data), -1).astype("f4")

        zeros = arrays.get(f"{name}.zero_points")
        zeros = 2 ** (bits - 1) if zeros is None else fields(zeros)[:, : scales.shape[1], None]
        weights = (fields(codes).reshape(*scales.shape, -1) - zeros) * scales[..., None]
        result["model." * (name != "lm_head") + f"{name}.weight"] = weights.reshape(len(scales), -1)
    return result


@pytest.mark.parametrize("case", BUILDERS)
def test_logits_match_the_oracle(case, tmp_path, out):
    tiny = BUILDERS[case](tmp_path / "source")
    result = jaxconv.convert(tiny.folder, out, to="onnx", bits=16)
    onnx.checker.check_model(result.load, full_check=True)
    assert relative_error(run_steps(out, STEPS, exact=False), tiny.logits()) < 1e-3
    assert jaxconv.inspect(out).tensors == result.tensors


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """An odd number of blocks in each row, so that zero points are padded."""
    sizes = {"hidden_size": 192, "intermediate_size": 320, "vocab_size": 515}
    return Tiny.build("qwen2", tmp_path_factory.mktemp("odd"), tie_word_embeddings=True, **sizes)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sym": True, "block": 32, "scale_bits": 32},
        {"bits": 8, "block": 16},
        {"bits": 8, "sym": True, "embed_bits": 4, "block": 128},
    ],
    ids=str,
)
def test_quantized_logits_are_those_of_the_stored_weights(odd, out, options):
    result = jaxconv.convert(odd.folder, out, to="onnx", **options)
    onnx.checker.check_model(result.load, full_check=True)
    assert jaxconv.inspect(out).tensors == result.tensors
    stored, source = stored_weights(out), read_tensors(odd.folder)[UP].float().numpy()
    error = np.linalg.norm(stored[UP] - source) / np.linalg.norm(source)
    assert error < 1.6 / 2 ** options.get("bits", 4)
    expected = odd.logits({"model.embed_tokens.weight": stored["lm_head.weight"]} | stored)
    assert relative_error(run_steps(out, STEPS, exact=True), expected) < 1e-3
    assert relative_error(run_steps(out, STEPS, exact=False), expected) < 0.05


@pytest.mark.parametrize(
    "write", [write_awq, lambda folder: write_gptq(folder, shuffled=True, desc_act=True)]
)
def test_quantized_sources_keep_their_weights(llama, source, out, write):
    expected = write(source)
    jaxconv.convert(source, out, to="onnx")
    np.testing.assert_array_equal(*(np.sort(w[UP], None) for w in (stored_weights(out), expected)))
    assert relative_error(run_steps(out, STEPS, exact=True), llama.logits(expected)) < 1e-3


@pytest.mark.parametrize("case", ["llama", "mistral window", "qwen3_moe"])
def test_a_batch_padded_on_the_left(case, tmp_path, out):
    tiny = BUILDERS[case](tmp_path / "source")
    session = onnxruntime.InferenceSession(
        jaxconv.convert(tiny.folder, out, to="onnx", bits=32).load
    )
    mask = np.array([[1] * 20, [0] * 5 + [1] * 15])
    feed = {
        c.name: np.zeros((2, c.shape[1], 0, c.shape[3]), "f4") for c in session.get_inputs()[3:]
    }
    feed["input_ids"] = np.array([TOKENS[:20], [0] * 5 + TOKENS[:15]])
    feed["attention_mask"], feed["position_ids"] = mask, (mask.cumsum(1) - 1).clip(0)
    (logits,), expected = session.run(["logits"], feed), tiny.logits()
    assert relative_error(logits[0], expected[:20]) < 1e-4
    assert relative_error(logits[1, 5:], expected[:15]) < 1e-4


def test_calibration_beats_rounding(tmp_path, out, little_text):
    tiny = Tiny.build("llama", tmp_path / "source", num_hidden_layers=1, tie_word_embeddings=True)
    jaxconv.convert(tiny.folder, out, to="onnx", method="gptq")
    jaxconv.convert(tiny.folder, plain := tmp_path / "plain", to="onnx")
    ours, rounded = (jaxconv.verify(path) for path in (out, plain))
    assert ours.passed and rounded.passed, (ours, rounded)
    assert 0 < ours.loss.kl < rounded.loss.kl


def test_a_scale_past_float16_is_widened(source, out):
    edit_tensors(source, {UP: torch.full((256, 128), 3e6)})
    (note,) = jaxconv.convert(source, out, to="onnx").notes
    assert "layers.1.mlp.up_proj has fp32 scales" in note
    np.testing.assert_allclose(stored_weights(out)[UP], 3e6, rtol=1e-5)


@pytest.mark.parametrize("case", ["openelm", "chatglm_6b"])
def test_models_that_genai_cannot_run_are_still_verified(case, tmp_path, out):
    result = jaxconv.convert(BUILDERS[case](tmp_path / "source").folder, out, to="onnx", bits=8)
    assert any("no genai_config.json" in note for note in result.notes)
    assert "genai_config.json" not in json.loads((out / "jaxconv.json").read_text())["files"]
    assert jaxconv.verify(out).passed
    with pytest.raises(JaxconvError, match="cannot run it"):
        jaxconv.chat(out, "Hello")
