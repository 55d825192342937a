"""Families that transformers lacks: a native relative, saved as the maker publishes its own."""

import json
import re

import torch
from safetensors.torch import save_file
from transformers.models.bloom.modeling_bloom import build_alibi_tensor

from tests.support.models import TOKENS, Tiny, read_tensors

LLAMA = {"vocab_size": 512, "hidden_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2}
LLAMA |= {"intermediate_size": 256}
QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")


def fuse(tensors, parts, whole, heads=1):
    """Join modules by rows. With `heads`, they take turns head by head."""
    for name in [name for name in tensors if parts[0] in name]:
        pieces = [tensors.pop(name.replace(parts[0], part)) for part in parts]
        by_head = [piece.unflatten(0, (heads, -1)) for piece in pieces]
        tensors[name.replace(parts[0], whole)] = torch.cat(by_head, 1).flatten(0, 1)


def publish(tiny, config, tensors=None, renames=()):
    tensors = read_tensors(tiny.folder) if tensors is None else tensors
    for old, new in renames:
        tensors = {re.sub(old, new, name): tensor for name, tensor in tensors.items()}
    save_file(tensors, tiny.folder / "model.safetensors")
    (tiny.folder / "config.json").write_text(json.dumps(config))
    return tiny


def internlm(folder):
    rope = {"rope_type": "dynamic", "rope_theta": 500.0, "factor": 1.0}
    shared = {"max_position_embeddings": 64}
    tiny = Tiny.build(
        "llama", folder, num_key_value_heads=4, attention_bias=True, rope_parameters=rope, **shared
    )
    own = {"model_type": "internlm", "rotary": {"base": 500, "type": "dynamic"}}
    return publish(tiny, LLAMA | shared | own)


def mobilellm(folder):
    """Two stored layers that each run twice."""
    tiny = Tiny.build("llama", folder, num_hidden_layers=4, tie_word_embeddings=True)
    layers = tiny.model.model.layers
    for index in (1, 3):
        layers[index].load_state_dict(layers[index - 1].state_dict())
    tensors = {n: t for n, t in read_tensors(folder).items() if not re.search(r"\.[13]\.", n)}
    own = {"model_type": "mobilellm", "layer_sharing": True, "share_embedding": True}
    return publish(tiny, LLAMA | own | {"num_key_value_heads": 2}, tensors, [(r"\.2\.", ".1.")])


def _baichuan(folder, own, **sizes):
    sizes = {"num_key_value_heads": sizes.get("num_attention_heads", 4)} | sizes
    tiny = Tiny.build("llama", folder, **sizes)
    tensors = read_tensors(folder)
    fuse(tensors, QKV, "self_attn.W_pack")
    return publish(tiny, LLAMA | sizes | own | {"model_type": "baichuan"}, tensors)


def baichuan(folder):
    return _baichuan(folder, {"max_position_embeddings": 4096})


def baichuan2(folder):
    tiny = _baichuan(folder, {"max_position_embeddings": 4096}, vocab_size=125696, hidden_size=32)
    head = tiny.model.lm_head.weight
    head.data = torch.nn.functional.normalize(head.data)
    return tiny


def baichuan_alibi(folder, **sizes):
    """Five heads: the 13B model's 40 are no power of two either."""
    tiny = _baichuan(
        folder, {"model_max_length": 4096}, num_attention_heads=5, hidden_size=160, **sizes
    )
    count = len(TOKENS)
    bias = build_alibi_tensor(torch.ones(1, count), 5, torch.float32)[None]
    mask = bias + torch.full((count, count), -torch.inf).triu(1)
    # At position 0, RoPE does nothing.
    inputs = {"attention_mask": mask, "position_ids": torch.zeros(1, count, dtype=torch.long)}
    tiny.logits = lambda: tiny.model(torch.tensor([TOKENS]), **inputs).logits[0].detach().numpy()
    return tiny


def qwen(folder, seq_length=8192, oracle_base=500.0):
    rope = {"rope_type": "default", "rope_theta": oracle_base}
    tiny = Tiny.build("qwen2", folder, num_key_value_heads=4, rope_parameters=rope)
    tensors = read_tensors(folder)
    fuse(tensors, QKV, "attn.c_attn")
    renames = [
        ("model.embed_tokens", "transformer.wte"),
        ("model.layers", "transformer.h"),
        ("model.norm", "transformer.ln_f"),
        ("input_layernorm", "ln_1"),
        ("post_attention_layernorm", "ln_2"),
        ("self_attn.o_proj", "attn.c_proj"),
        ("up_proj", "w1"),
        ("gate_proj", "w2"),
        ("down_proj", "c_proj"),
    ]
    own = {"model_type": "qwen", "intermediate_size": 512, "kv_channels": 32, "rotary_pct": 1.0}
    own |= {"rotary_emb_base": 500, "seq_length": seq_length}
    return publish(tiny, LLAMA | own, tensors, renames)


def qwen_long(folder):
    """Between two and four times its trained length, the base grows by 7, and queries by log n."""
    tiny = qwen(folder, seq_length=32, oracle_base=500 * 7 ** (32 / 30))
    gain = (torch.arange(1, len(TOKENS) + 1).log() / torch.tensor(32).log()).clamp(min=1)
    for layer in tiny.model.model.layers:
        layer.self_attn.q_proj.register_forward_hook(lambda _, __, q: q * gain[:, None])
    tiny.logits = lambda: tiny.model(torch.tensor([TOKENS])).logits[0].detach().numpy()
    return tiny


def _chatglm(folder, rope, own, kv_heads=2):
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5} | rope
    sizes = {"head_dim": 32, "rms_norm_eps": 1e-5, "num_key_value_heads": kv_heads}
    tiny = Tiny.build("glm", folder, rope_parameters=rope, **sizes)
    tensors = read_tensors(folder)
    fuse(tensors, QKV, "self_attention.query_key_value", heads=1 if kv_heads == 2 else 4)
    renames = [
        ("model.embed_tokens", "transformer.embedding.word_embeddings"),
        ("model.layers", "transformer.encoder.layers"),
        ("model.norm", "transformer.encoder.final_layernorm"),
        ("lm_head", "transformer.output_layer"),
        ("self_attn.o_proj", "self_attention.dense"),
        ("gate_up_proj", "dense_h_to_4h"),
        ("down_proj", "dense_4h_to_h"),
    ]
    config = {
        "model_type": "chatglm",
        "padded_vocab_size": 512,
        "hidden_size": 128,
        "ffn_hidden_size": 256,
        "kv_channels": 32,
        "num_layers": 2,
        "num_attention_heads": 4,
        "multi_query_attention": kv_heads == 2,
        "multi_query_group_num": 2,
        "add_qkv_bias": True,
    }
    return publish(tiny, config | own, tensors, renames)


def chatglm2(folder):
    own = {"_name_or_path": "THUDM/chatglm2-6b-32k", "rope_ratio": 16}
    return _chatglm(folder, {"rope_type": "linear", "factor": 16.0}, own)


def chatglm3(folder):
    own = {"_name_or_path": "THUDM/chatglm3-6b-32k", "rope_ratio": 50}
    return _chatglm(folder, {"rope_theta": 5e5}, own)


def chatglm_ungrouped(folder):
    return _chatglm(folder, {}, {}, kv_heads=4)


def phi_msft(folder):
    tiny = Tiny.build("phi", folder, num_key_value_heads=4, partial_rotary_factor=0.25)
    tensors = read_tensors(folder)
    fuse(tensors, QKV, "mixer.Wqkv")
    renames = [
        ("model.embed_tokens", "transformer.embd.wte"),
        ("model.layers", "transformer.h"),
        ("lm_head", "lm_head.linear"),
        ("model.final_layernorm", "lm_head.ln"),
        ("input_layernorm", "ln"),
        ("self_attn.dense", "mixer.out_proj"),
    ]
    own = {"model_type": "phi-msft", "n_embd": 128, "n_head": 4, "n_layer": 2, "n_inner": 256}
    return publish(tiny, own | {"rotary_dim": 8, "vocab_size": 500}, tensors, renames)
