"""Each family that llama.cpp has a graph for, run there. Any other is refused by what it needs."""

from functools import partial

import gguf
import pytest

import jaxconv
from jaxconv import JaxconvError
from tests.support import published
from tests.support.cases import BUILDERS, EXPERTS, GEMMA
from tests.support.gguf_files import llama_cpp_error
from tests.support.models import TOKENS, Tiny

SCALED = GEMMA | {"query_pre_attn_scalar": 48}
LINEAR = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
OWN = {
    "qwen3": partial(Tiny.build, "qwen3", head_dim=64),
    "qwen3_moe": partial(Tiny.build, "qwen3_moe", **EXPERTS, norm_topk_prob=True),
    "phi3": partial(Tiny.build, "phi3", sliding_window=40),
    "gemma2": partial(Tiny.build, "gemma2", **SCALED, attn_logit_softcapping=2.0),
    "gemma3_text": partial(Tiny.build, "gemma3_text", **SCALED | LINEAR, sliding_window_pattern=2),
    "baichuan_alibi": partial(published.baichuan_alibi, num_hidden_layers=40),
}
# The architecture, and the context if it has to be cut short.
WRITTEN = {
    **dict.fromkeys(("llama", "llama tied", "llama biases", "llama head_dim"), "llama"),
    **dict.fromkeys(("llama odd sizes", "rope linear", "rope llama3", "rope longrope"), "llama"),
    **dict.fromkeys(("mistral", "mobilellm", "baichuan", "baichuan2"), "llama"),
    "internlm": ("llama", 64),
    **dict.fromkeys(("qwen", "qwen2", "rope yarn"), "qwen2"),
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
    **dict.fromkeys(("phi", "phi_msft"), "phi2"),
    **dict.fromkeys(("phi3 longrope", "phi3 partial"), "phi3"),
    "phi3": ("phi3", 40),
    "gemma2": "gemma2",
    "gemma3_text": "gemma3",
    **dict.fromkeys(("gpt_neox", "gpt_neox sequential"), "gptneox"),
    **dict.fromkeys(("chatglm2", "chatglm3", "chatglm_ungrouped"), "chatglm"),
    "openelm": "openelm",
    "baichuan_alibi": "baichuan",
}


@pytest.mark.parametrize("case", WRITTEN)
def test_logits_match_the_oracle(case, tmp_path, out):
    tiny = (BUILDERS | OWN)[case](tmp_path / "source")
    result = jaxconv.convert(tiny.folder, out, to="gguf", type="f32")
    name, context = (WRITTEN[case], None) if isinstance(WRITTEN[case], str) else WRITTEN[case]
    assert jaxconv.inspect(out).tensors == result.tensors
    assert not context or any(f"context is {context} tokens" in note for note in result.notes)
    if case != "baichuan2":  # the package takes seconds over its vocabulary
        assert gguf.GGUFReader(out).fields["general.architecture"].contents() == name
    # Its cache and its table for GELU are float16.
    expected = tiny.logits(tokens=TOKENS[: context - 2]) if context else tiny.logits()
    assert llama_cpp_error(out, expected) < 5e-3


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("llama relu", "has a gated relu MLP"),
        ("rope yarn tuned", "has a RoPE scaling that differs by frequency"),
        ("qwen3", "has an attention output bias"),
        ("qwen3_moe", "has expert weights that are not normalized"),
        ("qwen3_moe mixed", "layers of different sizes"),
        ("phi head norms", "has query and key norms"),
        ("gemma2", "has an unusual attention scale"),
        ("baichuan_alibi", "ALiBi in other than 40 layers"),
        ("chatglm_6b", "has a prompt that sees itself whole"),
    ],
)
def test_what_llama_cpp_would_compute_wrongly_is_refused(case, cause, tmp_path, out):
    with pytest.raises(JaxconvError, match=cause):
        jaxconv.convert(BUILDERS[case](tmp_path / "source").folder, out, to="gguf")
    assert not out.exists()
