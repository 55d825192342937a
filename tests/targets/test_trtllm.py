"""Checkpoints, against ONNX Runtime's port of the layout and against the source's logits."""

import json
import shutil

import numpy as np
import pytest
import torch
from onnxruntime.quantization.cuda_quantizer import _preprocess_weights_for_mixed_gemm_torch
from safetensors.torch import load_file, save_file

import jaxconv
from jaxconv import JaxconvError
from tests.support.cases import BUILDERS
from tests.support.models import PROMPT, TOKENS, Tiny, edit_tensors, read_tensors, relative_error

UP = "model.layers.1.mlp.up_proj.weight"


def quantize(weights, bits):
    """As `symmetric_quantize_last_axis_of_batched_matrix` is documented, for [outputs, inputs]."""
    values, half = weights.float().numpy(), 2 ** (bits - 1)
    scale = np.abs(values).max(1, keepdims=True) / np.float32(half)
    steps = np.divide(values, scale, where=scale > 0, out=np.zeros_like(values)).astype("f8")
    codes = (np.sign(steps) * np.floor(np.abs(steps) + 0.5)).clip(-half, half - 1)
    return codes.astype(np.int8), torch.from_numpy(scale[:, 0]).to(weights.dtype)


def preprocess(codes, bits, sm):
    columns = codes.T.astype(np.uint8)
    packed = columns if bits == 8 else columns[:, ::2] & 15 | columns[:, 1::2] << 4
    tensor = torch.from_numpy(np.ascontiguousarray(packed).view(np.int8))
    return _preprocess_weights_for_mixed_gemm_torch(tensor, bits, sm)


def dequantize(data, scale, bits, sm):
    """Finds where each code went by sending the digits of its index through the oracle."""

    def fields(tensor):
        flat = tensor.numpy().view(np.uint8).ravel().astype(int)
        return flat if bits == 8 else np.stack([flat & 15, flat >> 4], 1).ravel()

    index, half = np.arange(len(scale) * len(data)).reshape(len(scale), -1), 2 ** (bits - 1)
    digits = (fields(preprocess((index >> s & 15) - half, bits, sm)) << s for s in range(0, 20, 4))
    codes = np.empty(index.size)
    codes[sum(digits)] = fields(data) - half
    return torch.from_numpy(codes.reshape(index.shape)).float() * scale.float()[:, None]


def read_ranks(folder, sm=80):
    config = json.loads((folder / "config.json").read_text())
    ranks = [
        load_file(folder / f"rank{n}.safetensors") for n in range(config["mapping"]["tp_size"])
    ]
    for tensors in ranks:
        for name in [name for name in tensors if name.endswith("per_channel_scale")]:
            weight, bits = (
                name.replace("per_channel_scale", "weight"),
                config["quantization"]["quant_algo"][1],
            )
            tensors[weight] = dequantize(tensors[weight], tensors.pop(name), int(bits), sm)
    return config, ranks


def join(config, ranks):
    """The ranks as one, with each fused tensor in its parts."""
    whole, size = {}, config["head_size"]
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    for name in ranks[0]:
        parts = [tensors[name].float() for tensors in ranks]
        if "qkv" in name and config.get("chatglm_version") != "chatglm":
            own = [heads // len(ranks) * size] + [max(kv_heads // len(ranks), 1) * size] * 2
            query, key, value = zip(*(part.split(own) for part in parts), strict=True)
            copies = max(len(ranks) // kv_heads, 1)
            assert all(torch.equal(k, key[n // copies * copies]) for n, k in enumerate(key))
            whole[name] = [torch.cat(p) for p in (query, key[::copies], value[::copies])]
        elif "mlp.fc" in name and config["hidden_act"] == "swiglu":
            whole[name] = [torch.cat([part.chunk(2)[half] for part in parts]) for half in (1, 0)]
        elif name.endswith(("dense.weight", "proj.weight")):
            whole[name] = [torch.cat(parts, 1)]
        elif any(word in name for word in ("qkv", "mlp.fc", "mlp.gate", "lm_head")):
            whole[name] = [torch.cat(parts)[: config["vocab_size"] if "lm_head" in name else None]]
        else:
            assert all(torch.equal(part, parts[0]) for part in parts)
            whole[name] = parts[:1]
    return whole


LLAMA_NAMES = {
    "transformer.vocab_embedding": ["model.embed_tokens"],
    "transformer.ln_f": ["model.norm"],
    "attention.qkv": [f"self_attn.{letter}_proj" for letter in "qkv"],
    "attention.dense": ["self_attn.o_proj"],
    "post_layernorm": ["post_attention_layernorm"],
    "mlp.gate.": ["mlp.up_proj."],
    "mlp.fc": ["mlp.gate_proj"],
    "mlp.proj": ["mlp.down_proj"],
    "transformer.layers": ["model.layers"],
}
GLM_NAMES = {
    "vocab_embedding": ["word_embeddings"],
    "ln_f": ["final_layernorm"],
    "attention.qkv": ["attention.query_key_value"],
    "post_layernorm": ["post_attention_layernorm"],
    "mlp.fc": ["mlp.dense_h_to_4h"],
    "mlp.proj": ["mlp.dense_4h_to_h"],
}
GLM2_NAMES = GLM_NAMES | {
    "word_embeddings": ["embedding.word_embeddings"],
    "final_layernorm": ["encoder.final_layernorm"],
    "lm_head": ["transformer.output_layer"],
    ".layers": [".encoder.layers"],
    ".attention.": [".self_attention."],
}


def as_source(config, ranks):
    version = config.get("chatglm_version")
    renames = {None: LLAMA_NAMES, "chatglm": GLM_NAMES}.get(version, GLM2_NAMES)
    tensors = {}
    for name, parts in join(config, ranks).items():
        names = [name]
        for old, new in renames.items():
            names = [n.replace(old, each) for n in names for each in (new if old in n else [old])]
        tensors |= zip(names, parts if len(names) > 1 else [torch.cat(parts)], strict=True)
    return tensors


def logits_of(tensors, source, folder):
    shutil.copytree(source, folder)
    save_file(tensors, folder / "model.safetensors")
    runner, steps = jaxconv.load(folder), [[TOKENS[:PROMPT]], *([[t]] for t in TOKENS[PROMPT:])]
    return runner.run(steps, runner.cache(1, len(TOKENS)))[0]


@pytest.mark.parametrize(("sm", "dtype"), [(80, torch.bfloat16), (90, torch.float16)])
@pytest.mark.parametrize("bits", [4, 8])
def test_bytes_equal_the_oracles(tmp_path, out, bits, sm, dtype):
    tiny = Tiny.build("llama", tmp_path / "source", dtype=dtype, num_hidden_layers=3)
    weights = read_tensors(tiny.folder)[UP]
    weights[-2], weights[-1] = 0, (torch.arange(128) - 64) * (2 / 2**bits)  # nothing, and ties
    weights[-1, 0] = -2 if bits == 8 else -8
    edit_tensors(tiny.folder, {UP: weights})
    source = read_tensors(tiny.folder)
    for tp in (1, 2):
        jaxconv.convert(tiny.folder, out, to="trtllm", bits=bits, sm=sm, tp=tp, force=True)
        for layer in range(3):
            own = {n.split(".")[-2]: t for n, t in source.items() if f".{layer}." in n}
            last = {n: t.chunk(tp, int(n in ("o_proj", "down_proj")))[-1] for n, t in own.items()}
            expected = {
                "attention.qkv": torch.cat([last[f"{letter}_proj"] for letter in "qkv"]),
                "attention.dense": last["o_proj"],
                "mlp.fc": last["gate_proj"],
                "mlp.gate": own["up_proj"].chunk(tp)[-1],
                "mlp.proj": last["down_proj"],
            }
            stored = load_file(out / f"rank{tp - 1}.safetensors")
            for name, matrix in expected.items():
                codes, scale = quantize(matrix, bits)
                name = f"transformer.layers.{layer}.{name}"
                assert torch.equal(stored[f"{name}.weight"], preprocess(codes, bits, sm))
                assert torch.equal(stored[f"{name}.per_channel_scale"], scale)


@pytest.mark.parametrize(
    ("case", "tp", "settings"),
    [
        ("llama biases", 2, {"architecture": "LlamaForCausalLM", "attn_bias": True}),
        ("rope llama3", 1, {"rotary_base": 5000.0, "position_embedding_type": "rope_gpt_neox"}),
        ("qwen2", 2, {"architecture": "Qwen2ForCausalLM", "qwen_type": "qwen2"}),
        ("chatglm_6b", 2, {"chatglm_version": "chatglm", "rmsnorm": False}),
        ("chatglm2", 2, {"rotary_scaling": {"type": "linear", "factor": 16.0}}),
        ("chatglm3", 1, {"rotary_base": 5e5, "position_embedding_type": "rope_gptj"}),
    ],
)
def test_joined_ranks_are_the_source(case, tp, settings, tmp_path, out):
    tiny = BUILDERS[case](tmp_path / "source")
    source = read_tensors(tiny.folder)
    for bits, limit in ((16, 1e-4), (8, 0.05), (4, 0.7)):
        result = jaxconv.convert(tiny.folder, out, to="trtllm", bits=bits, sm=80, tp=tp, force=True)
        assert jaxconv.inspect(out).tensors == result.tensors
        config, ranks = read_ranks(out)
        assert config | settings == config and config["dtype"] == "bfloat16"
        tensors = as_source(config, ranks)
        for name, values in source.items():
            step = (
                values.abs().max().item()
                / 2 ** (bits - 1)
                * 1.4
                * (bits < 16 and ".layers." in name)
            )
            assert (tensors[name] - values).abs().max() <= step * (values.ndim - 1), name
        logits = logits_of(tensors, tiny.folder, tmp_path / str(bits))
        assert relative_error(logits, tiny.logits()) < limit


def test_more_ranks_than_key_heads_and_a_vocabulary_that_they_do_not_divide(tmp_path, out):
    tiny = Tiny.build("llama", tmp_path / "source", vocab_size=515)
    jaxconv.convert(tiny.folder, out, to="trtllm", tp=4, bits=32)
    config, ranks = read_ranks(out)
    assert len(ranks[3]["lm_head.weight"]) == 129 and not ranks[3]["lm_head.weight"][-1].any()
    tensors = as_source(config, ranks)
    assert all(
        torch.equal(tensors[name], t.float()) for name, t in read_tensors(tiny.folder).items()
    )


def test_calibration_beats_rounding(tmp_path, out, little_text):
    tiny, errors = Tiny.build("llama", tmp_path / "source", num_hidden_layers=1), []
    for method in ("gptq", "rtn"):
        jaxconv.convert(
            tiny.folder, out, to="trtllm", bits=4, sm=80, tp=2, method=method, force=True
        )
        logits = logits_of(as_source(*read_ranks(out)), tiny.folder, tmp_path / method)
        errors.append(np.linalg.norm(logits - tiny.logits()))
    assert errors[0] < 0.95 * errors[1]


@pytest.mark.parametrize(
    ("case", "options", "cause"),
    [
        ("qwen3", {}, "has query and key norms"),
        ("rope yarn", {}, "has YaRN"),
        ("llama", {"tp": 3}, "does not divide"),
        ("llama", {"tp": 4, "bits": 8}, "multiples of 64"),
        ("llama", {"bits": 8}, "say which with --sm"),
        ("llama", {"sm": 100}, "not settled"),
    ],
)
def test_refusals(case, options, cause, tmp_path, out):
    with pytest.raises(JaxconvError, match=cause):
        jaxconv.convert(BUILDERS[case](tmp_path / "source").folder, out, to="trtllm", **options)
