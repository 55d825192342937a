"""Adapters that cannot be merged faithfully."""

import re

import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from tests.support.adapters import WEIGHTS, Tuned
from tests.support.models import edit_json

LAYER = "base_model.model.model.layers"
QUERY = f"{LAYER}.0.self_attn.q_proj"


@pytest.fixture
def tuned(llama, tmp_path):
    return Tuned.build(llama.model, tmp_path / "adapter", target_modules=["q_proj"])


def assert_refused(llama, out, message, **options):
    with pytest.raises(JaxconvError, match=re.escape(message)):
        jaxconv.convert(llama.folder, out, bits=32, **options)
    assert not out.exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "IA3"),
        ("target_parameters", ["mlp.experts.down_proj"]),
        ("trainable_token_indices", [1]),
        ("layer_replication", [[0, 2], [1, 2]]),
        ("alora_invocation_tokens", [5]),
        ("use_qalora", True),
        ("a_future_variant", True),
        ("init_lora_weights", "pissa_niter_4"),
        ("init_lora_weights", "olora"),
        ("init_lora_weights", "loftq"),
        ("lora_alpha", "16"),
        ("lora_alpha", float("nan")),
        ("rank_pattern", {"(": 4}),
        ("alpha_pattern", [1]),
    ],
)
def test_setting(llama, tuned, out, key, value):
    edit_json(tuned.folder / "adapter_config.json", **{key: value})
    assert_refused(llama, out, f"adapter_config.json: `{key}`", lora=tuned.folder)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {
                f"{LAYER}.7.self_attn.q_proj.lora_A.weight": torch.ones(6, 128),
                f"{LAYER}.7.self_attn.q_proj.lora_B.weight": torch.ones(128, 6),
            },
            f"{LAYER}.7.self_attn.q_proj.lora_A.weight is for a module that the base model lacks",
        ),
        ({f"{QUERY}.lora_B.weight": None}, "lora_A.weight lacks its lora_B.weight"),
        ({f"{QUERY}.lora_A.weight": torch.ones(6, 64)}, "[128, 64]; the base has [128, 128]"),
        ({f"{QUERY}.lora_A.weight": torch.ones(4, 128)}, "does not fit a rank of 6"),
        ({f"{QUERY}.lora_A.weight": torch.ones(6, 128).int()}, "lora_A.weight is int32"),
        ({f"{QUERY}.lora_magnitude_vector": torch.ones(128)}, "vector has no place"),
        ({f"{QUERY}.lora_E.weight": torch.ones(6)}, "lora_E.weight is no part of a LoRA"),
        ({f"{QUERY}.lora_B.weight": torch.full((128, 6), torch.nan)}, f"{QUERY}.lora_B.weight"),
    ],
)
def test_tensor(llama, tuned, out, changes, message, split):
    tuned.edit(changes)
    assert_refused(llama, out, message, lora=tuned.folder, lora_split=split)


def test_bias_that_the_base_has_no_place_for(llama, tuned, out):
    tuned.edit({f"{QUERY}.lora_B.bias": torch.ones(128)})
    assert_refused(llama, out, "lora_B.bias has no bias in the base", lora=tuned.folder)


def test_replacing_what_an_earlier_adapter_changed(llama, tuned, tmp_path, out):
    later = Tuned.build(
        llama.model, tmp_path / "later", target_modules=["up_proj"], modules_to_save=["q_proj"]
    )
    assert_refused(llama, out, "would undo an earlier adapter", lora=[tuned.folder, later.folder])


def test_missing_parts_and_bad_options(llama, tuned, tmp_path, out):
    assert_refused(llama, out, "--lora-split needs --lora", lora_split=True)
    assert_refused(llama, out, "finite", lora=tuned.folder, lora_scale=float("inf"))
    assert_refused(llama, out, "neither a folder nor a hub id", lora=tmp_path / "nowhere")
    assert_refused(llama, out, "adapter_config.json is missing", lora=llama.folder)
    (tuned.folder / WEIGHTS).unlink()
    assert_refused(llama, out, "has no weights", lora=tuned.folder)
