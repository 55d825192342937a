"""ggmf files, in a reader written from the loader's source."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

import jaxconv
from jaxconv import JaxconvError
from tests.support.adapters import Tuned
from tests.support.models import Tiny, edit_json, read_tensors

NEOX = {"intermediate_size": 512, "vocab_size": 520}


def read_ggmf(path):
    with path.open("rb") as file:

        def numbers(count):
            return struct.unpack(f"<{count}i", file.read(4 * count))

        assert numbers(2) == (0x67676D66, 1)
        sizes = numbers(8)
        tokens = [file.read(*numbers(1)) for _ in range(sizes[0])]
        tensors = {}
        while file.peek(1):
            axes, length, kind = numbers(3)
            shape, name = numbers(axes)[::-1], file.read(length).decode()
            tensors[name] = np.fromfile(file, ("<f4", "<f2")[kind], np.prod(shape)).reshape(shape)
    return sizes, tokens, tensors


def assert_holds(tensors, expected, dtype):
    assert tensors.keys() == expected.keys()
    for name, values in tensors.items():
        assert values.dtype == (dtype if values.ndim == 2 else "f4")
        np.testing.assert_array_equal(values, expected[name].float().numpy().astype(values.dtype))


def test_pythia(hub, out):
    folder = Path(hub("EleutherAI/pythia-70m"))
    result = jaxconv.convert(folder, out, to="ggmf")
    assert "rejects this model's 6 layers" in result.notes[0]
    assert jaxconv.inspect(out).tensors == result.tensors
    sizes, tokens, tensors = read_ggmf(out)
    assert sizes == (50304, 2048, 512, 8, 6, 16, 1, 1)
    buffers = ("inv_freq", "masked_bias", "attention.bias")
    assert_holds(
        tensors, {n: t for n, t in read_tensors(folder).items() if not n.endswith(buffers)}, "f2"
    )
    text = "naïve 你好 👍🏽\n      indented<|endoftext|>"
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert b"".join(tokens[index] for index in ids) == text.encode()
    assert any(token.decode(errors="ignore") == "" for token in map(tokens.__getitem__, ids))


def test_a_tied_sequential_model_without_biases_gets_all_that_the_loader_wants(tmp_path, out):
    switches = {
        "use_parallel_residual": False,
        "attention_bias": False,
        "tie_word_embeddings": True,
    }
    tiny = Tiny.build("gpt_neox", tmp_path / "source", num_hidden_layers=16, **NEOX, **switches)
    tuned = Tuned.build(tiny.model, tmp_path / "adapter")
    result = jaxconv.convert(tiny.folder, out, to="ggmf", bits=32, lora=tuned.folder)
    assert not any("rejects" in note for note in result.notes)
    sizes, tokens, tensors = read_ggmf(out)
    assert sizes == (520, 2048, 128, 4, 16, 8, 0, 0) and tokens[512:] == [b""] * 8
    expected = {
        n.replace("lm_head", "embed_out"): t for n, t in tuned.merged().state_dict().items()
    }
    for name in [name for name in expected if ".attention." in name]:
        expected[name.replace("weight", "bias")] = torch.zeros(len(expected[name]))
    assert tensors.keys() == expected.keys()
    for name, values in tensors.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer_norm_eps": 1e-6}, "epsilon of 1e-5"),
        ({"hidden_act": "relu"}, "GELU"),
        (
            {"rope_parameters": {"rope_theta": 500.0, "partial_rotary_factor": 0.25}},
            "base of 10000",
        ),
    ],
)
def test_what_the_loader_fixes_otherwise_is_refused(tmp_path, out, change, cause):
    tiny = Tiny.build("gpt_neox", tmp_path / "source", **NEOX)
    assert change.keys() <= json.loads((tiny.folder / "config.json").read_text()).keys()
    edit_json(tiny.folder / "config.json", **change)
    with pytest.raises(JaxconvError, match=cause):
        jaxconv.convert(tiny.folder, out, to="ggmf")
