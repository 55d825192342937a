"""Merged adapters in the real runtime, against PEFT running them unmerged."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from peft.helpers import rescale_adapter_scale
from safetensors.torch import load_file

import jaxconv
from jaxconv.api.recorded import Inputs
from jaxconv.manifest import read_manifest
from jaxconv.model.binding import bind
from jaxconv.model.loading import load
from jaxconv.sources.locate import open_checkpoint
from jaxconv.sources.lora import merge, open_adapter
from jaxconv.targets.mnn.runtime import Runtime
from tests.support.adapters import WEIGHTS, Tuned, assert_adapted
from tests.support.mnn import mnn_logits, stored_weights
from tests.support.models import TOKENS, Tiny

CASES = {
    "one layer's v_proj": {"target_modules": ["v_proj"], "layers_to_transform": [1]},
    "rsLoRA and patterns": {
        "use_rslora": True,
        "rank_pattern": {"q_proj": 3, r"layers\.1\..*up_proj": 6, "proj": 1},
        "alpha_pattern": {"^model.layers.0.mlp.down_proj": 2, "down_proj": 14},
    },
    "DoRA": {"use_dora": True, "target_modules": ["q_proj", "down_proj", "embed_tokens"]},
    "tied head": {"target_modules": ["lm_head"]},
    "tied embedding": {"target_modules": ["embed_tokens"]},
    "saved modules": {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "mlp", "norm"]},
}


def merged_model(base, *adapters):
    return bind(merge(open_checkpoint(base.folder), [open_adapter(a.folder) for a in adapters]))


def assert_weights(model, expected):
    for module, tensor in model.weights.items():
        if len(tensor.shape) == 2:
            name = module if module == "lm_head" else f"model.{module}"
            wanted = expected.get_submodule(name).weight.detach().numpy()
            np.testing.assert_allclose(load(tensor), wanted, atol=1e-6, err_msg=module)


@pytest.mark.parametrize("case", CASES)
def test_equals_peft(llama, tmp_path, out, case):
    tuned = Tuned.build(llama.model, tmp_path / "adapter", **CASES[case])
    jaxconv.convert(llama.folder, out, bits=32, lora=tuned.folder)
    assert_adapted(mnn_logits(out), tuned.logits(), llama.logits())


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("phi3", {"target_modules": ["qkv_proj"], "use_dora": True}),
        ("gpt_neox", {"target_modules": ["query_key_value"], "lora_bias": True, "bias": "all"}),
    ],
)
def test_fused_projections_and_biases(tmp_path, out, model_type, settings):
    base = Tiny.build(model_type, tmp_path / "base")
    tuned = Tuned.build(base.model, tmp_path / "adapter", **settings)
    jaxconv.convert(base.folder, out, bits=32, lora=tuned.folder)
    assert_adapted(mnn_logits(out), tuned.logits(), base.logits())


@pytest.mark.parametrize(
    "settings",
    [{"target_modules": ["embed_tokens"]}, {"modules_to_save": ["embed_tokens"]}],
    ids=["updated", "saved"],
)
def test_a_tie_that_training_kept_is_kept(llama, tmp_path, out, settings):
    folder = tmp_path / "adapter"
    settings = {"target_modules": ["q_proj"], "ensure_weight_tying": True} | settings
    tuned = Tuned.build(llama.model, folder, **settings)
    assert merged_model(llama, tuned).tied
    jaxconv.convert(llama.folder, out, bits=32, lora=folder)
    assert_adapted(mnn_logits(out), tuned.logits(), llama.logits())


@pytest.mark.parametrize("saved", [["embed_tokens", "lm_head"], ["embed_tokens"], None])
def test_added_tokens(llama, tmp_path, out, saved):
    grown = copy.deepcopy(llama.model)
    grown.resize_token_embeddings(520, mean_resizing=False)
    folder = tmp_path / "adapter"
    tuned = Tuned.build(
        grown, folder, save_embeddings=True, target_modules=["q_proj"], modules_to_save=saved
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama.folder)
    tokenizer.add_tokens([f"<new{n}>" for n in range(520 - len(tokenizer))], special_tokens=True)
    tokenizer.save_pretrained(folder)

    result = jaxconv.convert(llama.folder, out, bits=32, lora=folder)
    tokens = [519, *TOKENS[1:-1], 513]
    with tuned.model.disable_adapter():
        plain = tuned.logits(tokens)
    assert_adapted(mnn_logits(out, tokens=tokens), tuned.logits(tokens), plain)
    assert Runtime(out).encode(tokenizer.convert_ids_to_tokens(519)) == [519]
    assert f"the tokenizer is that of {folder}" in result.notes


def test_adapters_merge_in_order(llama, tmp_path):
    first = Tuned.build(llama.model, tmp_path / "first", target_modules=["q_proj", "up_proj"])
    second = Tuned.build(
        first.merged(), tmp_path / "second", seed=2, target_modules=["q_proj"], use_dora=True
    )
    assert_weights(merged_model(llama, first, second), second.merged())


def test_a_later_copy_of_the_base_undoes_nothing(llama, tmp_path):
    first, second = (
        Tuned.build(llama.model, tmp_path / str(seed), seed=seed, target_modules=["lm_head"])
        for seed in (1, 2)
    )
    expected = llama.model.lm_head.weight + sum(
        tuned.model.base_model.model.lm_head.get_delta_weight("default")
        for tuned in (first, second)
    )
    head = merged_model(llama, first, second).weights["lm_head"]
    np.testing.assert_allclose(load(head), expected.detach().numpy(), atol=1e-6)


def test_scale_is_applied_and_recorded(llama, tmp_path, out):
    tuned = Tuned.build(llama.model, tmp_path / "adapter", target_modules=["q_proj"])
    jaxconv.convert(llama.folder, out, bits=32, lora=[f"style={tuned.folder}"], lora_scale=0.5)
    rebuilt = Inputs(out, read_manifest(out), None).source(None, None).model
    with rescale_adapter_scale(tuned.model, 0.5):
        assert_adapted(mnn_logits(out), tuned.logits(), llama.logits())
        assert_weights(rebuilt, tuned.merged())


def test_merging_comes_before_rounding(llama, tmp_path, out):
    tuned = Tuned.build(llama.model, tmp_path / "adapter", target_modules=["up_proj", "down_proj"])
    jaxconv.convert(llama.folder, out, bits=8, lora=tuned.folder)
    expected = tuned.merged().model.layers[1].mlp.down_proj.weight.detach().numpy()
    stored = stored_weights(out)["model.layers.1.mlp.down_proj.weight"].reshape(-1, 64)
    blocks = expected.reshape(-1, 64)
    assert (np.abs(stored - blocks).max(1) < 0.6 * np.ptp(blocks, axis=1) / 255).all()


def test_half_precision_pickled_adapter(llama, tmp_path):
    tuned = Tuned.build(llama.model, tmp_path / "adapter", target_modules=["q_proj"])
    for parameter in tuned.model.parameters():
        parameter.data = parameter.data.bfloat16().float()
    tensors = {key: t.bfloat16() for key, t in load_file(tuned.folder / WEIGHTS).items()}
    torch.save(tensors, tuned.folder / "adapter_model.bin")
    (tuned.folder / WEIGHTS).unlink()
    assert_weights(merged_model(llama, tuned), tuned.merged())


def test_planning_does_not_import_jax(llama, tmp_path, out):
    tuned = Tuned.build(llama.model, tmp_path / "adapter", **CASES["DoRA"])
    code = (
        "import json, sys, jaxconv\n"
        "jaxconv.convert(*sys.argv[1:3], lora=sys.argv[3], dry_run=True)\n"
        "print(json.dumps('jax' in sys.modules))"
    )
    command = [sys.executable, "-c", code, llama.folder, out, tuned.folder]
    assert json.loads(subprocess.check_output(command)) is False


def test_a_hub_adapter_is_rebuilt_from_its_recorded_commit(llama, tmp_path, out, monkeypatch):
    tuned = Tuned.build(llama.model, tmp_path / "c0ffee", target_modules=["q_proj"])
    asked = []

    def snapshot_download(repository, revision, allow_patterns):
        asked.append((repository, revision, WEIGHTS in allow_patterns))
        return str(tuned.folder)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    jaxconv.convert(llama.folder, out, bits=32, lora="owner/adapter@main")
    rebuilt = Inputs(out, read_manifest(out), None).source(None, None).model
    assert asked == [("owner/adapter", "main", True), ("owner/adapter", "c0ffee", True)]
    assert_weights(rebuilt, tuned.merged())
