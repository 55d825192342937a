"""Adapters and MNN folders that are written anew."""

import pytest

import jaxconv
from jaxconv import JaxconvError
from tests.support.adapters import Tuned, assert_adapted, split_logits
from tests.support.mnn import mnn_logits, stored_weights
from tests.support.models import Tiny, with_weights


@pytest.mark.parametrize("family", ["qwen2", "phi3"])
@pytest.mark.parametrize("dora", [False, True])
def test_merging_into_a_folder(family, dora, tmp_path, out):
    tiny = Tiny.build(family, tmp_path / "source")
    old = jaxconv.convert(tiny.folder, tmp_path / "old", bits=8).output
    tuned = Tuned.build(tiny.model, tmp_path / "adapter", use_dora=dora)
    exact = jaxconv.convert(tiny.folder, tmp_path / "exact", bits=32).output

    jaxconv.convert(exact, out, bits=32, lora=tuned.folder)
    assert_adapted(mnn_logits(out), tuned.logits(), tiny.logits())
    result = jaxconv.convert(old, out, lora=tuned.folder, force=True)
    assert any("quantized anew" in note for note in result.notes)
    assert jaxconv.verify(out).passed


def test_trained_embeddings_need_the_source(llama, tmp_path, out):
    old = jaxconv.convert(llama.folder, tmp_path / "old").output
    tuned = Tuned.build(llama.model, tmp_path / "adapter", target_modules=["embed_tokens"])
    with pytest.raises(JaxconvError, match="only into the model's source"):
        jaxconv.convert(old, out, lora=tuned.folder)


def test_a_split_adapter_follows_its_base_to_another_scheme(llama, tmp_path, out):
    tuned = Tuned.build(llama.model, tmp_path / "adapter")
    jaxconv.convert(llama.folder, tmp_path / "old", bits=16, lora=tuned.folder, lora_split=True)
    jaxconv.convert(tmp_path / "old", out, bits=4)
    rounded = Tuned.build(with_weights(llama.model, stored_weights(out)), tmp_path / "same")
    assert_adapted(split_logits(out), rounded.logits(), mnn_logits(out))
    assert jaxconv.inspect(out).manifest["adapters"][0]["file"] == "lora.mnn"
