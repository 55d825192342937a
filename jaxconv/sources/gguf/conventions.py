"""What llama.cpp calls things, and what it assumes. The reader and the writer share these."""

from jaxconv.families import architecture as parts

EMBEDDING, FINAL_NORM, HEAD = "token_embd", "output_norm", "output"
LAYER_NAMES = {
    parts.ATTENTION_NORM: "attn_norm",
    parts.QUERY: "attn_q",
    parts.KEY: "attn_k",
    parts.VALUE: "attn_v",
    parts.QUERY_NORM: "attn_q_norm",
    parts.KEY_NORM: "attn_k_norm",
    parts.OUTPUT: "attn_output",
    parts.ATTENTION_OUTPUT_NORM: "post_attention_norm",
    parts.MLP_NORM: "ffn_norm",
    parts.ROUTER: "ffn_gate_inp",
    parts.GATE: "ffn_gate",
    parts.UP: "ffn_up",
    parts.DOWN: "ffn_down",
    parts.MLP_OUTPUT_NORM: "post_ffw_norm",
}
FUSED_QKV = LAYER_NAMES | dict.fromkeys((parts.QUERY, parts.KEY, parts.VALUE), "attn_qkv")
ALL_FUSED = FUSED_QKV | {parts.GATE: "ffn_up"}
STACKED = "_exps"
"""Ends the name of a tensor that holds all experts."""

TRAINED_LENGTH = "rope.scaling.original_context_length"
ROPE_DIVISORS = "rope_freqs.weight"
SHORT_DIVISORS, LONG_DIVISORS = "rope_factors_short.weight", "rope_factors_long.weight"

# Gemma's scale of attention is not stored, so the one model that differs is known by its depth.
GEMMA2_27B_LAYERS, GEMMA3_27B_LAYERS = 46, 62
GEMMA3_WINDOW_PERIOD = 6
