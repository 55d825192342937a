import json
from collections import Counter

import numpy as np
import pytest

import jaxconv
from jaxconv.targets.mnn import flatbuffer
from tests.support.cases import BUILDERS
from tests.support.mnn import convert_json_graph, mnn_logits, operators
from tests.support.models import TOKENS, Tiny, cached_logits, relative_error


@pytest.fixture(scope="module")
def qwen3(tmp_path_factory):
    settings = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
    rope = {"rope_type": "default", "rope_theta": 1e6}
    return Tiny.build("qwen3", tmp_path_factory.mktemp("qwen3"), rope_parameters=rope, **settings)


@pytest.mark.parametrize("bits", [4, 16])
def test_the_json_graph_equals_the_binary_one(qwen3, out, bits):
    jaxconv.convert(qwen3.folder, out, bits=bits)
    ours = mnn_logits(out)
    convert_json_graph(out)
    np.testing.assert_array_equal(mnn_logits(out), ours)


def test_the_graph_is_fused_and_has_nothing_dead(qwen3, out):
    jaxconv.convert(qwen3.folder, out)
    ops = operators(out)
    counts = Counter(op["main"]["opType"] if "Op" in op["type"] else op["type"] for op in ops)
    assert [counts[kind] for kind in ("Attention", "RoPE", "MUL_SILU")] == [2, 2, 2]
    assert [counts[kind] for kind in ("COS", "ADD", "ConvertTensor", "SILU")] == [1, 1, 2, 0]
    used = {index for op in ops for index in op["inputIndexes"]}
    assert [op["name"] for op in ops if not used.issuperset(op["outputIndexes"])] == ["logits"]
    names = [op["name"] for op in ops]
    assert len(set(names)) == len(names)
    assert {"/layers.0/mlp/gate_proj/Linear", "/lm/lm_head/Linear"} <= set(names)


def test_constants_are_exact(qwen3, out):
    jaxconv.convert(qwen3.folder, out)
    expected = np.tile(1e6 ** -(np.arange(0, 128, 2) / 128), 2).astype(np.float32).tolist()
    for ops in (operators(out), flatbuffer.decode((out / "llm.mnn").read_bytes())["oplists"]):
        assert expected in [op.get("main", {}).get("float32s") for op in ops]


def test_by_default_only_the_last_token_gets_logits(qwen3, out):
    jaxconv.convert(qwen3.folder, out, bits=16)
    logits = mnn_logits(out, {})
    assert relative_error(logits, qwen3.logits()[-len(logits) :]) < 1e-3
    assert len(logits) == 7


def test_a_long_prompt_fed_in_chunks(qwen3, out):
    """Most of the cache lies outside the window, and positions are large."""
    jaxconv.convert(qwen3.folder, out, bits=16)
    tokens = TOKENS * 12
    expected = cached_logits(qwen3.model, tokens, len(tokens) - 2)
    assert relative_error(mnn_logits(out, tokens=tokens, prompt=len(tokens) - 2), expected) < 1e-3
    chunked = mnn_logits(out, {"chunk": 100}, tokens, len(tokens) - 2)
    assert relative_error(chunked, expected[-3:]) < 1e-3


def test_a_soft_cap_over_many_chunks_of_the_cache(tmp_path, out):
    tiny = BUILDERS["gemma2"](tmp_path / "source")
    result = jaxconv.convert(tiny.folder, out, bits=16)
    tokens, prompt = TOKENS * 5, 396  # decoding starts a sixth chunk of 80
    expected = cached_logits(tiny.model, tokens[:404], prompt)
    assert relative_error(mnn_logits(out, tokens=tokens[:404], prompt=prompt), expected) < 1e-3
    assert "CPU back end only" in result.notes[0]


@pytest.mark.parametrize(
    ("case", "precision"), [("llama", "low"), ("gemma3_text", "high"), ("baichuan_alibi", "high")]
)
def test_phones_avoid_fp16_where_it_would_overflow(case, precision, tmp_path, out):
    jaxconv.convert(BUILDERS[case](tmp_path / "source").folder, out)
    assert json.loads((out / "config.json").read_text())["precision"] == precision


def test_a_layer_that_runs_twice_is_stored_once(llama, tmp_path, out):
    shared = jaxconv.convert(BUILDERS["mobilellm"](tmp_path / "source").folder, out, dry_run=True)
    plain = jaxconv.convert(llama.folder, out, dry_run=True)
    assert shared.size - plain.size == 4 * 1024  # the norms


def test_sampling_follows_the_maker(source, out):
    settings = {"do_sample": True, "temperature": 0.6, "top_k": 20, "repetition_penalty": 1.1}
    (source / "generation_config.json").write_text(json.dumps(settings))
    jaxconv.convert(source, out)
    config = json.loads((out / "config.json").read_text())
    assert (config["temperature"], config["top_k"], config["repetition_penalty"]) == (0.6, 20, 1.1)
    assert "penalty" in config["mixed_samplers"]
