import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from tests.support.mnn import mnn_logits
from tests.support.models import (
    cached_logits,
    edit_json,
    edit_tensors,
    load_oracle,
    read_tensors,
    relative_error,
)

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def assert_equals_transformers(source, out):
    result = jaxconv.convert(source, out, bits=16)
    assert relative_error(mnn_logits(out), cached_logits(load_oracle(source))) < 1e-3
    return result


@pytest.mark.parametrize("flag", [True, False, None])
@pytest.mark.parametrize("head", ["absent", "equal", "wider type", "last row differs", "alone"])
def test_tying_follows_transformers(source, out, flag, head):
    edit_json(
        source / "config.json", ["tie_word_embeddings"] * (flag is None), tie_word_embeddings=flag
    )
    table = read_tensors(source)[EMBEDDING]
    if head == "last row differs":
        table[-1] *= -30
    if head != "absent":
        edit_tensors(source, {HEAD: table.float() if head == "wider type" else table})
    if head == "alone":
        edit_tensors(source, {EMBEDDING: None})

    if not flag and head in ("absent", "alone"):  # transformers would make up random weights
        with pytest.raises(JaxconvError, match="is missing"):
            jaxconv.convert(source, out)
    else:
        stored = [tensor.name for tensor in assert_equals_transformers(source, out).tensors]
        assert ("embed_tokens" not in stored) == (bool(flag) and head != "last row differs")


def test_a_model_saved_without_its_prefix(source, out):
    tensors = read_tensors(source)
    edit_tensors(
        source, dict.fromkeys(tensors) | {n[len("model.") :]: t for n, t in tensors.items()}
    )
    assert_equals_transformers(source, out)


def test_buffers_are_ignored(source, out):
    buffers = {
        "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(16),
        "model.layers.0.self_attn.masked_bias": torch.tensor(-1e9),
        "model.layers.0.self_attn.bias": torch.ones(1, 1, 4, 4, dtype=torch.bool),
    }
    edit_tensors(source, buffers)
    assert_equals_transformers(source, out)


@pytest.mark.parametrize(
    ("name", "tensor", "problem"),
    [
        ("model.layers.0.self_attn.q_norm.weight", torch.ones(32), "has no place"),
        ("model.layers.1.self_attn.q_proj.bias", torch.ones(128), "has no place"),
        ("model.layers.2.input_layernorm.weight", torch.ones(128), "has no place"),
        ("model.layers.1.mlp.up_proj.weight", None, "is missing"),
        ("model.layers.1.mlp.up_proj.weight", torch.ones(128, 256), r"has shape \[128, 256\]"),
        ("model.layers.1.mlp.up_proj.weight", torch.ones(256, 128, dtype=torch.int8), "is int8"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(source, out, name, tensor, problem):
    edit_tensors(source, {name: tensor})
    with pytest.raises(JaxconvError, match=f"{name} {problem}"):
        jaxconv.convert(source, out, dry_run=True)
