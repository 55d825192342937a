"""Adapters on bases that are already quantized."""

import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv.manifest import read_manifest
from jaxconv.targets.mnn.runtime import EXACT, Runtime
from tests.support.adapters import Tuned, assert_adapted, runtime_logits, split_logits
from tests.support.mnn import mnn_logits
from tests.support.models import Tiny, cached_logits, with_weights
from tests.support.program import run_jaxconv
from tests.support.quantized import write_gptq


def test_qwen_in_gptq_int8_and_an_adapter_in_one_command(tmp_path, out):
    qwen = Tiny.build("qwen2", tmp_path / "qwen", tie_word_embeddings=True)
    model = with_weights(qwen.model, write_gptq(qwen.folder, bits=8, size=128))
    tuned = Tuned.build(model, tmp_path / "adapter")
    options = ["--lora", tuned.folder, "--lora-split", "--head-bits", 16]
    result = run_jaxconv("convert", qwen.folder, "-o", out, *options)
    assert result.returncode == 0, result.stderr
    assert sum("8-bit" in tensor.scheme for tensor in jaxconv.inspect(out).tensors) == 14

    base = Runtime(out, EXACT)
    plain, adapted = runtime_logits(base), runtime_logits(base.with_adapter("lora"))
    assert_adapted(adapted, tuned.logits(), plain)
    assert_adapted(plain, cached_logits(model), adapted)

    chat = run_jaxconv("chat", out, "--lora", "lora", "--prompt", "Hi", "--max-tokens", 4)
    assert (chat.returncode, chat.stderr) == (0, "")


def test_act_order(llama, source, tmp_path, out):
    model = with_weights(llama.model, write_gptq(source, shuffled=True, desc_act=True))
    # Between them, these have their input gathered, their rows reordered, and their columns.
    targets = ["q_proj", "up_proj", "down_proj"]
    tuned = Tuned.build(model, tmp_path / "adapter", target_modules=targets)
    plain = cached_logits(model)

    jaxconv.convert(source, out, head_bits=16, lora=tuned.folder, lora_split=True)
    assert "layers.0.mlp.up_proj" in read_manifest(out)["altered_modules"]
    assert_adapted(split_logits(out), tuned.logits(), plain)
    assert jaxconv.verify(out).passed
    with pytest.raises(JaxconvError, match="stored reordered"):
        jaxconv.convert(out, out, lora={"late": tuned.folder}, lora_split=True)

    jaxconv.convert(source, out, bits=32, lora=tuned.folder, force=True)
    assert_adapted(mnn_logits(out), tuned.logits(), plain)
    assert not (out / "lora.mnn").exists()
