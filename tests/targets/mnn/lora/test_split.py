"""Split adapters of a fresh conversion, loaded through the runtime's `create_lora`."""

import copy
import re

import numpy as np
import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from jaxconv.manifest import read_manifest
from jaxconv.targets.mnn.runtime import EXACT, Runtime
from tests.support.adapters import Tuned, assert_adapted, runtime_logits, split_logits
from tests.support.mnn import LOW_MEMORY, mnn_logits
from tests.support.models import TOKENS, Tiny, relative_error
from tests.support.program import contents

CASES = {
    "one": {"target_modules": ["v_proj"], "layers_to_transform": [1]},
    "patterns": {
        "use_rslora": True,
        "rank_pattern": {"q_proj": 1, r"layers\.1\..*up_proj": 17},
        "alpha_pattern": {"^model.layers.0.mlp.down_proj": 2, "down_proj": 14},
    },
    "dora": {"use_dora": True, "target_modules": ["k_proj", "v_proj"]},
    "head": {"target_modules": ["lm_head"]},
    "bias": {"lora_bias": True},
}


def split(base, out, adapters, **options):
    lora = {name: tuned.folder for name, tuned in adapters.items()}
    return jaxconv.convert(base.folder, out, lora=lora, lora_split=True, **{"bits": 32} | options)


def test_adapters_switch_and_the_base_is_unchanged(llama, tmp_path, out):
    tuned = {name: Tuned.build(llama.model, tmp_path / name, **CASES[name]) for name in CASES}
    split(llama, out, tuned)
    jaxconv.convert(llama.folder, tmp_path / "plain", bits=32)
    plain, written = contents(tmp_path / "plain"), contents(out)
    assert written.keys() - plain.keys() == {f"{name}.mnn" for name in CASES}
    assert [name for name in plain if plain[name] != written[name]] == ["jaxconv.json"]
    assert [a["file"] for a in read_manifest(out)["adapters"]] == [f"{n}.mnn" for n in CASES]

    base = Runtime(out, EXACT)
    before = runtime_logits(base)
    assert list(base.generate(TOKENS[:8], 4))
    adapted = {name: base.with_adapter(name) for name in CASES}
    for name in [*CASES, "one"]:
        assert_adapted(runtime_logits(adapted[name]), tuned[name].logits(), before)
    np.testing.assert_array_equal(runtime_logits(base), before)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("phi3", {}),
        ("gpt_neox", {"lora_bias": True}),
        ("qwen2", {"use_dora": True, "bias": "lora_only", "target_modules": ["v_proj"]}),
    ],
)
def test_fused_projections_and_biases(tmp_path, out, model_type, settings):
    base = Tiny.build(model_type, tmp_path / "base")
    tuned = Tuned.build(base.model, tmp_path / "adapter", **settings)
    jaxconv.convert(base.folder, out, bits=32, lora=tuned.folder, lora_split=True)
    assert_adapted(split_logits(out), tuned.logits(), base.logits())
    assert "with lora.mnn, MNN's logits" in verified(out)


def verified(out, **options):
    result = jaxconv.verify(out, **options)
    assert result.passed, result
    return result.conversion.detail


def test_verify_compares_each_adapter(llama, tmp_path, out):
    """One is fitted to the source, and one later to the folder: their DoRA norms differ."""
    first, later = (
        Tuned.build(llama.model, tmp_path / name, seed, use_dora=True)
        for seed, name in enumerate(("first", "later"))
    )
    split(llama, out, {"a": first}, bits=3)
    jaxconv.convert(out, out, lora={"b": later.folder}, lora_split=True)
    assert re.findall(r"with (\w)\.mnn, MNN's logits", verified(out)) == ["a", "b"]

    moved = later.folder.rename(tmp_path / "moved")
    (out / "a.mnn").write_bytes((out / "b.mnn").read_bytes())
    check = jaxconv.verify(out).conversion
    assert not check.passed and re.search(r"with a\.mnn, [^;]*\(over.*/first;", check.detail)
    assert "b.mnn runs, but is compared with nothing: the adapter" in check.detail
    for wrong, message in ((moved, "NAME=DIR for a.mnn, b.mnn"), ("b=~nobody-here", "neither")):
        with pytest.raises(JaxconvError, match=message):
            jaxconv.verify(out, lora=wrong)

    (out / "a.mnn").unlink()
    assert "a.mnn has been removed; with b.mnn, MNN's" in verified(out, lora=f"b={moved}")
    again = jaxconv.convert(out, tmp_path / "again", bits=8).output
    assert "own; b.mnn runs, but is compared with nothing: the source" in verified(again)


def test_a_graph_without_its_adapter_fails_where_float32_does_not_fit(
    llama, tmp_path, out, monkeypatch
):
    tuned = Tuned.build(llama.model, tmp_path / "adapter")
    split(llama, out, {"lora": tuned}, bits=4, lora_scale=0.3)
    monkeypatch.setattr("os.sysconf", lambda name: 1)
    assert "too large to run in float32" in verified(out)
    (out / "lora.mnn").write_bytes((out / "llm.mnn").read_bytes())
    check = jaxconv.verify(out).conversion
    assert not check.passed and "those of the base" in check.detail


def test_graph_for_an_older_runtime(llama, tmp_path, out):
    tuned = Tuned.build(llama.model, tmp_path / "adapter")
    split(llama, out, {"lora": tuned}, runtime="3.4")
    assert_adapted(split_logits(out), tuned.logits(), llama.logits())


def test_integer_kernels_and_chat(llama, tmp_path, out):
    tuned = Tuned.build(llama.model, tmp_path / "adapter")
    split(llama, out, {"style": tuned}, bits=8)
    # Activations are rounded to 8 bits in this mode, as they are without an adapter.
    error = relative_error(split_logits(out, "style", LOW_MEMORY), tuned.logits())
    assert error < 2 * relative_error(runtime_logits(Runtime(out, LOW_MEMORY)), llama.logits())

    replies = [jaxconv.chat(out, "Hi", max_tokens=12, greedy=True, lora=n) for n in (None, "style")]
    assert replies[0] != replies[1]
    with pytest.raises(JaxconvError, match=r"other\.mnn is missing"):
        jaxconv.chat(out, "Hi", lora="other")
    (out / "cut.mnn").write_bytes((out / "style.mnn").read_bytes()[:-3000])
    with pytest.raises(JaxconvError, match=r"cut\.mnn is cut off"):
        jaxconv.chat(out, "Hi", lora="cut")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target_modules": ["embed_tokens"]}, "lora_embedding_B is for the embedding"),
        ({"modules_to_save": ["lm_head"]}, "lm_head.weight replaces a weight"),
        ({"modules_to_save": ["norm"]}, "norm.weight replaces a weight"),
    ],
)
def test_what_a_graph_cannot_express(llama, tmp_path, out, settings, message):
    tuned = Tuned.build(llama.model, tmp_path / "adapter", **settings)
    with pytest.raises(JaxconvError, match=re.escape(message)):
        split(llama, out, {"lora": tuned})
    assert not out.exists()


@pytest.mark.parametrize(("rows", "message"), [(520, "shared base has"), (512, "differs from")])
def test_an_adapter_for_another_embedding(llama, tmp_path, out, rows, message):
    changed = copy.deepcopy(llama.model)
    changed.resize_token_embeddings(rows, mean_resizing=False).weight.data[-1] = 0
    tuned = Tuned.build(changed, tmp_path / "adapter", save_embeddings=True)
    with pytest.raises(JaxconvError, match=message):
        split(llama, out, {"lora": tuned})


@pytest.mark.parametrize(
    "prefixes", [["llm="], ["a=", "A="], ["", ""], ["../up="], ['a"b='], [".a="], ["="]]
)
def test_unusable_names(llama, tmp_path, out, prefixes):
    folder = Tuned.build(llama.model, tmp_path / "adapter", target_modules=["q_proj"]).folder
    lora = [f"{prefix}{folder}" for prefix in prefixes]
    with pytest.raises(JaxconvError, match=r"is taken|cannot name an adapter"):
        jaxconv.convert(llama.folder, out, lora=lora, lora_split=True)


def test_experts_in_subgraphs(tmp_path, out):
    """PEFT cannot address one expert of a stacked tensor, so its update is added directly."""
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    base = Tiny.build("qwen3_moe", tmp_path / "base", **sizes)
    tuned = Tuned.build(base.model, tmp_path / "adapter", target_modules=["q_proj"])
    without = tuned.logits()
    a, b = 0.1 * torch.randn(6, 64), 0.1 * torch.randn(128, 6)
    key = "base_model.model.model.layers.1.mlp.experts.2.down_proj"
    tuned.edit({f"{key}.lora_A.weight": a, f"{key}.lora_B.weight": b})
    tuned.model.base_model.model.model.layers[1].mlp.experts.down_proj.data[2] += 9 / 6 * b @ a

    split(base, out, {"lora": tuned})
    assert_adapted(split_logits(out), tuned.logits(), without)
    assert "with lora.mnn, MNN's logits" in verified(out)
    jaxconv.convert(base.folder, out, bits=32, lora=tuned.folder, force=True)
    assert_adapted(mnn_logits(out), tuned.logits(), without)
