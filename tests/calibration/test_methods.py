"""Each method, from the source to logits in MNN."""

import numpy as np
import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from jaxconv.calibration import feedback, fitting
from tests.support.adapters import Tuned, assert_adapted, split_logits
from tests.support.cases import BUILDERS
from tests.support.mnn import LOW_MEMORY, mnn_logits, stored_weights
from tests.support.models import Tiny, edit_tensors, read_tensors, relative_error, with_weights
from tests.support.program import contents
from tests.support.quantized import write_gptq

pytestmark = pytest.mark.usefixtures("little_text")

# One for each way that a layer is wired.
FAMILIES = [
    "llama biases",
    "llama odd sizes",
    "qwen3_moe mixed",
    "phi head norms",
    "gemma2",
    "gemma3_text",
    "gpt_neox",
    "mobilellm",
    "baichuan_alibi",
    "qwen",
    "chatglm3",
    "chatglm_6b",
    "openelm",
]


def in_equal_parts(tensor):
    """Each shape of part is a compilation."""
    return [(start, min(start + 32, tensor.rows)) for start in range(0, tensor.rows, 32)]


def mean_error(folder, tiny):
    tokens = np.random.default_rng(1).permutation(512).tolist()
    expected = tiny.logits(tokens=tokens)
    return np.linalg.norm(
        mnn_logits(folder, tokens=tokens, prompt=512) - expected
    ) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("case", "method"),
    [
        *((case, "gptq") for case in FAMILIES),
        *((case, "awq") for case in ("llama biases", "qwen3_moe mixed", "phi head norms")),
        ("qwen3_moe mixed", "search"),
    ],
)
def test_every_family_keeps_its_function(case, method, tmp_path, out, monkeypatch):
    """At 8 bits, a factor that is folded wrongly would be far larger than the rounding."""
    monkeypatch.setattr(fitting, "row_ranges", in_equal_parts)
    tiny = BUILDERS[case](tmp_path / "source")
    plain = jaxconv.convert(tiny.folder, tmp_path / "plain", bits=8)
    result = jaxconv.convert(tiny.folder, out, bits=8, method=method)
    assert result.tensors == plain.tensors
    errors = [
        np.median(np.linalg.norm(mnn_logits(folder) - tiny.logits(), axis=-1))
        for folder in (out, plain.output)
    ]
    assert errors[0] < 1.25 * errors[1]  # a tied embedding pays a little for its head's gain


@pytest.mark.parametrize(
    "options", [{}, {"bits": 2, "sym": True, "block": 0, "runtime": "3.4"}], ids=str
)
def test_calibration_lowers_the_error_and_passes_verify(llama, tmp_path, options, monkeypatch):
    monkeypatch.undo()  # random weights need the whole text
    errors = {}
    for method in ("rtn", "search", "gptq"):
        folder = jaxconv.convert(llama.folder, tmp_path / method, method=method, **options).output
        errors[method] = mean_error(folder, llama)
    assert errors["gptq"] < errors["search"] < errors["rtn"]
    assert (result := jaxconv.verify(folder)).passed, result


def test_a_tied_embedding_is_not_moved_to_make_up_for_rough_layers(llama, out):
    jaxconv.convert(llama.folder, out, method="gptq", bits=2, head_bits=8)
    source = read_tensors(llama.folder)["model.embed_tokens.weight"].float().numpy()
    assert relative_error(stored_weights(out)["lm_head.weight"], source) < 0.02


def test_hqq_needs_no_text(llama, tmp_path, out):
    jaxconv.convert(llama.folder, tmp_path / "old", bits=16)
    jaxconv.convert(tmp_path / "old", out, method="hqq", bits=4)
    name = "model.layers.0.mlp.up_proj.weight"
    source, stored = read_tensors(llama.folder)[name].float().numpy(), stored_weights(out)
    assert (
        abs(stored[name] - source).sum() < abs(jaxconv.quantize(source).dequantize() - source).sum()
    )
    assert relative_error(mnn_logits(out), llama.logits(stored)) < 1e-3
    assert jaxconv.verify(out).passed


def test_verify_finds_swapped_layers(tmp_path, out):
    tiny = BUILDERS["llama biases"](tmp_path / "source")
    jaxconv.convert(tiny.folder, out, method="awq")
    assert jaxconv.verify(out).passed
    assert relative_error(mnn_logits(out, LOW_MEMORY), mnn_logits(out)) < 0.1
    first, second = (f"model.layers.{n}.mlp.up_proj.weight" for n in (0, 1))
    tensors = read_tensors(tiny.folder)
    edit_tensors(tiny.folder, {first: tensors[second], second: tensors[first]})
    assert "layers.0.mlp.up_proj do not resemble" in jaxconv.verify(out).conversion.detail


def test_the_same_bytes_each_time(llama, tmp_path):
    runs = [jaxconv.convert(llama.folder, tmp_path / name, method="gptq") for name in "ab"]
    assert contents(runs[0].output) == contents(runs[1].output)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_experts_without_tokens_are_reported(tmp_path, out):
    tiny = Tiny.build(
        "qwen3_moe",
        tmp_path / "source",
        num_experts=4,
        num_experts_per_tok=1,
        moe_intermediate_size=64,
    )
    name = "model.layers.1.mlp.gate.weight"
    router = read_tensors(tiny.folder)[name]
    router[1], router[2:] = -router[0], 0  # one of the first two always wins
    edit_tensors(tiny.folder, {name: router})
    result = jaxconv.convert(tiny.folder, out, method="gptq")
    assert any("2 experts, such as layers.1.mlp.experts.2;" in note for note in result.notes)
    assert jaxconv.verify(out).passed


def test_a_failed_factorization_gets_more_damping(llama, out, monkeypatch):
    regularize, dampings = feedback.regularize, []

    def spoilt(moments, shrinkage, damping):
        """Rounding can leave a Hessian a little short of positive."""
        dampings.append(damping)
        return regularize(moments, shrinkage, -0.5 if shrinkage else damping)

    monkeypatch.setattr(feedback, "regularize", spoilt)
    jaxconv.convert(llama.folder, out, method="gptq", bits=8)
    assert max(dampings) >= 0.5
    plain = jaxconv.convert(llama.folder, out.with_name("plain"), bits=8).output
    assert mean_error(out, llama) < 1.5 * mean_error(plain, llama)


def test_dead_inputs_and_huge_weights(source, out):
    tensors, norm = read_tensors(source), "model.layers.0.post_attention_layernorm.weight"
    down = tensors["model.layers.0.mlp.down_proj.weight"]
    down[3, 7] = 1e7
    edit_tensors(source, {norm: tensors[norm] * 0, "model.layers.0.mlp.down_proj.weight": down})
    result = jaxconv.convert(source, out, method="gptq", bits=4)
    assert any("layers.0.mlp.down_proj has fp32 scales" in note for note in result.notes)
    assert jaxconv.verify(out).passed


@pytest.mark.parametrize("name", ["model.layers.1.mlp.down_proj.weight", "lm_head.weight"])
def test_a_nan_is_named(name, tmp_path, out):
    tiny = Tiny.build("llama", tmp_path / "source")
    broken = read_tensors(tiny.folder)[name]
    broken[3, 3] = torch.nan
    edit_tensors(tiny.folder, {name: broken})
    for options in ({"method": "gptq"}, {"method": "search"}, {"method": "hqq"}, {"target_bpw": 9}):
        with pytest.raises(JaxconvError, match=f"{name} holds a NaN"):
            jaxconv.convert(tiny.folder, out, **options)
    assert not out.exists()


def test_codes_that_can_be_kept_are_not_calibrated(source, out):
    expected = write_gptq(source, shuffled=True)
    jaxconv.convert(source, out, method="gptq", head_bits=4)
    stored = stored_weights(out)
    for name, weights in expected.items():
        np.testing.assert_array_equal(np.sort(stored[name], None), np.sort(weights, None))
    assert jaxconv.verify(out).passed


def test_split_adapters_get_unscaled_weights(llama, tmp_path, out):
    tuned = Tuned.build(llama.model, tmp_path / "adapter")
    split = {"lora": tuned.folder, "lora_split": True}
    jaxconv.convert(llama.folder, out, method="gptq", **split)
    rounded = Tuned.build(with_weights(llama.model, stored_weights(out)), tmp_path / "same")
    assert_adapted(split_logits(out), rounded.logits(), mnn_logits(out))

    with pytest.raises(JaxconvError, match="awq rescales"):
        jaxconv.convert(llama.folder, out, method="awq", force=True, **split)
    jaxconv.convert(llama.folder, out, method="gptq", force=True)
    with pytest.raises(JaxconvError, match="rescaled"):
        jaxconv.convert(out, out, **split)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gtpq"}, "must be one of rtn, hqq"),
        ({"method": "hqq", "sym": True}, "drop `sym`"),
        ({"calib": "text.txt"}, "`calib` is for the methods"),
        ({"method": "awq", "calib": "nowhere.txt", "dry_run": True}, "nowhere.txt is missing"),
        ({"target_bpw": 4.5, "bits": 4}, "drop `bits`"),
        ({"target_bpw": float("nan")}, "over 1, up to 32"),
        ({"target_bpw": 2}, r"need 2\.\d+ bits per weight or more"),
    ],
)
def test_refusals(llama, tmp_path, out, options, message):
    with pytest.raises(JaxconvError, match=message):
        jaxconv.convert(llama.folder, out, **options)
    assert not list(tmp_path.iterdir())
