"""Files quantized by llama.cpp, against the gguf package's reading of them."""

from pathlib import Path

import gguf
import numpy as np
import pytest

import jaxconv
from jaxconv.model.loading import load
from jaxconv.sources.locate import open_checkpoint
from tests.support.gguf_files import TYPES, dequantized, llama_cpp, write_gguf
from tests.support.mnn import LOW_MEMORY, mnn_logits, stored_weights
from tests.support.models import Tiny, relative_error
from tests.support.quantized import assert_requantizes

KINDS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Rows of 256 and 512, which the K types need."""
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1}
    model = Tiny.build("llama", tmp_path_factory.mktemp("wide"), **sizes)
    write_gguf(model.folder, model.folder / "float.gguf")
    return model


def assert_same(actual, expected):
    """But for one rounding of each block's offset."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2**-22 * np.abs(expected).max())


@pytest.mark.parametrize("kind", KINDS)
def test_codes_are_kept(wide, tmp_path, out, kind):
    path = tmp_path / "model.gguf"
    llama_cpp("llama-quantize", "--pure", wide.folder / "float.gguf", path, kind, 1)
    expected = dequantized(path, wide.folder)
    matrices = [t for t in open_checkpoint(path).tensors.values() if len(t.shape) == 2]
    assert {(tensor.decoder.name, tensor.has_codes) for tensor in matrices} == {(kind, True)}

    jaxconv.convert(path, out)
    stored = stored_weights(out)
    for name in expected.keys() - {"model.embed_tokens.weight"}:
        assert_same(stored[name], expected[name])
    logits = wide.logits(expected)
    assert relative_error(mnn_logits(out), logits) < 1e-3
    assert relative_error(mnn_logits(out, LOW_MEMORY), logits) < 0.1
    if kind in ("Q8_0", "Q4_K"):
        assert_requantizes(path, out, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_every_bit_pattern_decodes(llama, tmp_path, kind):
    span, size = gguf.GGML_QUANT_SIZES[TYPES[kind]]
    blocks = np.random.default_rng(0).integers(0, 256, (400, size), np.uint8)
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(blocks, TYPES[kind])).all(1)
    data = blocks[finite][:300].reshape(100, -1)
    path = write_gguf(llama.folder, tmp_path / "m.gguf", extra={"noise": (data, TYPES[kind])})
    tensor = open_checkpoint(path).tensors["noise"].take(range(99, -1, -1))
    actual = np.asarray(load(tensor)).reshape(-1, span)
    expected = gguf.dequantize(data[::-1].copy(), TYPES[kind]).reshape(-1, span)
    exact = 0 if tensor.scheme.symmetric else 2**-21
    assert (np.abs(actual - expected) <= exact * np.abs(expected).max(1, keepdims=True)).all()


@pytest.fixture(scope="module")
def smol(hub, tmp_path_factory):
    path = tmp_path_factory.mktemp("smol") / "f16.gguf"
    folder = Path(hub("HuggingFaceTB/SmolLM2-135M-Instruct"))
    yield write_gguf(folder, path, kind=TYPES.F16, metadata={"tokenizer.ggml.pre": "smollm"})
    path.unlink()


@pytest.mark.parametrize("kind", ["Q4_0", "Q8_0", "Q4_K_M"])
def test_smollm2_chats(smol, tmp_path, out, kind):
    llama_cpp("llama-quantize", smol, tmp_path / "model.gguf", kind)
    jaxconv.convert(tmp_path / "model.gguf", out)
    conversation = jaxconv.Conversation(out, greedy=True)
    reply = "".join(conversation.stream("What is the capital of France?", max_tokens=200))
    assert reply.startswith("The capital of France is Paris")
    assert "<|" not in reply
