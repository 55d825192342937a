"""Architectures, RoPE, split files and damage."""

import struct

import numpy as np
import pytest

import jaxconv
from jaxconv.errors import JaxconvError
from jaxconv.model.binding import bind
from jaxconv.sources.locate import open_checkpoint
from tests.support.gguf_files import TYPES, llama_cpp, write_gguf
from tests.support.mnn import mnn_logits
from tests.support.models import Tiny, relative_error
from tests.support.program import run_jaxconv


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **parameters}}


def vector(values):
    return np.array(values, np.float32), TYPES.F32


TRAINED = {"original_max_position_embeddings": 32}
SHORT, LONG = [1 + pair / 16 for pair in range(12)], [1.5 + pair / 2 for pair in range(12)]
GEMMA = {"head_dim": 48, "query_pre_attn_scalar": 48, "sliding_window": 9}
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **TRAINED)

# The model type, its config, and what the file holds besides: metadata, then tensors.
CASES = {
    "llama biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 48}, {}, {}),
    "llama linear": ("llama", rope("linear", factor=4.0), {"rope.scale_linear": 4.0}, {}),
    "qwen2 yarn": (
        "qwen2",
        rope("yarn", factor=4.0, **TRAINED) | {"tie_word_embeddings": True},
        {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 4.0,
            "rope.scaling.original_context_length": 32,
        },
        {},
    ),
    "qwen3": ("qwen3", {"head_dim": 48}, {}, {}),
    "qwen3moe": (
        "qwen3_moe",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
        | {"norm_topk_prob": True},
        {},
        {},
    ),
    "phi3": (
        "phi3",
        rope("longrope", short_factor=SHORT, long_factor=LONG, attention_factor=1.25)
        | {"partial_rotary_factor": 0.75, **TRAINED},
        {
            "rope.dimension_count": 24,
            "rope.scaling.original_context_length": 32,
            "rope.scaling.attn_factor": 1.25,
            "attention.sliding_window": 0,
        },
        {"rope_factors_short.weight": vector(SHORT), "rope_factors_long.weight": vector(LONG)},
    ),
    "gemma2": ("gemma2", GEMMA, {}, {}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 6}, {}, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_logits_equal_those_of_the_original(tmp_path, out, case):
    (model_type, config, metadata, extra), architecture = CASES[case], case.split()[0]
    model = Tiny.build(model_type, tmp_path / "source", **config)
    metadata = {f"{architecture}.{key}": value for key, value in metadata.items()}
    path = write_gguf(model.folder, tmp_path / "m.gguf", architecture, TYPES.BF16, metadata, extra)
    jaxconv.convert(path, out, bits=32)
    assert relative_error(mnn_logits(out), model.logits()) < 1e-3


def test_stored_divisors_scale_rope(tmp_path, out):
    model = Tiny.build("llama", tmp_path / "source", **LLAMA3)
    divisors = 5000.0 ** -(np.arange(16) / 16) / model.model.model.rotary_emb.inv_freq.numpy()
    extra = {"rope_freqs.weight": vector(divisors)}
    jaxconv.convert(write_gguf(model.folder, tmp_path / "m.gguf", extra=extra), out, bits=32)
    assert relative_error(mnn_logits(out), model.logits()) < 1e-3


@pytest.fixture
def path(llama, tmp_path):
    return write_gguf(llama.folder, tmp_path / "model.gguf", kind=TYPES.Q8_0)


def test_any_part_of_a_split_file_stands_for_the_whole(path, tmp_path):
    llama_cpp("llama-gguf-split", "--split-max-tensors", 8, path, tmp_path / "part")
    first, second, third = sorted(tmp_path.glob("part-*"))
    whole, joined = open_checkpoint(path), open_checkpoint(second)
    assert (joined.folder, joined.config) == (first, whole.config)
    assert joined.tensors.keys() == whole.tensors.keys()
    for name, tensor in whole.tensors.items():
        np.testing.assert_array_equal(joined.tensors[name].read(0, 64), tensor.read(0, 64))
    third.unlink()
    with pytest.raises(JaxconvError, match=f"{third.name} is missing"):
        open_checkpoint(first)


def test_planning_does_not_import_jax(path, out):
    before = "import sys; sys.modules['jax'] = None"
    result = run_jaxconv("convert", path, "-o", out, "--dry-run", before=before)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metadata": {"general.architecture": "mamba"}}, "mamba"),
        ({"metadata": {"general.type": "adapter"}}, "adapter"),
        ({"metadata": {"llama.expert_count": 8}}, "llama.expert_count"),
        ({"metadata": {"llama.attention.causal": False}}, "llama.attention.causal"),
        ({"metadata": {"llama.logit_scale": 0.5}}, "llama.logit_scale"),
        ({"metadata": {"llama.rope.scaling.attn_factor": 2.0}}, "attn_factor"),
        ({"metadata": {"llama.rope.scaling.type": "cubic"}}, "cubic"),
        ({"metadata": {"llama.attention.head_count": [4, 2]}}, "llama.attention.head_count"),
        ({"metadata": {"llama.block_count": None}}, "llama.block_count` is missing"),
        ({"extra": {"x": (np.zeros((1, 18), np.uint8), TYPES.IQ4_NL)}}, "x has the type IQ4_NL"),
        ({"extra": {"blk.0.ssm_a": vector([1])}}, "blk.0.ssm_a has no place"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_implemented_is_refused(llama, tmp_path, options, message):
    with pytest.raises(JaxconvError, match=message):
        bind(open_checkpoint(write_gguf(llama.folder, tmp_path / "m.gguf", **options)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "is cut off: it has"),
        (lambda data: data[:2000], "cut off inside its header"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (lambda data: b"", "not a GGUF file"),
        (lambda data: b"GGUF\0\0\0\3" + data[8:], "big-endian"),
        (lambda data: data[:8] + struct.pack("<Q", 2**40) + data[16:], "tensors; the limit"),
        (lambda data: data[:16] + struct.pack("<Q", 2**40) + data[24:], "over the limit"),
        (lambda data: data[:24] + struct.pack("<Q", 2**60) + data[32:], "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(JaxconvError, match=f"model.gguf .*{message}"):
        open_checkpoint(path)


def test_random_damage_to_a_header_gives_no_traceback(path):
    data, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    end = data.index(b"output_norm.weight") + 40
    for place in [*rng.integers(0, 700, 120), *rng.integers(end - 1500, end, 120)]:
        path.write_bytes(data[:place] + bytes([rng.integers(256)]) + data[place + 1 :])
        try:
            bind(open_checkpoint(path))
        except JaxconvError:
            refused += 1
    assert refused > 120
