"""Tokenizing and generating in onnxruntime-genai."""

import unicodedata

import onnxruntime_genai as genai
import pytest
import torch
import transformers

import jaxconv
from jaxconv.sources.tokenizer.probes import PROBE_CHATS, PROBE_TEXTS
from jaxconv.sources.tokenizer.reference import Reference
from jaxconv.targets.onnx.runtime import GenaiTokenizer
from tests.support.tokenizer_sources import SOURCES


@pytest.mark.parametrize("name", SOURCES)
def test_ids_and_prompts(roomy, tmp_path, out, name):
    SOURCES[name](folder := tmp_path / "tokenizer")
    jaxconv.convert(roomy.folder, out, to="onnx", bits=16, tokenizer=folder)
    reference, ours = Reference(folder, {}), GenaiTokenizer(out)
    library = transformers.AutoTokenizer.from_pretrained(out)
    assert list(map(library.encode, PROBE_TEXTS)) == list(map(reference.encode, PROBE_TEXTS))
    composed = [unicodedata.normalize("NFC", text) for text in PROBE_TEXTS]
    assert [library.decode(library.encode(text), True) for text in composed] == composed
    for chat in PROBE_CHATS:
        assert ours.encode(ours.prompt(chat)) == reference.chat_ids(chat)
    # Its own tokenizer differs on digits and on runs of spaces, with any file.
    own = genai.Tokenizer(str(out)).encode(PROBE_TEXTS[0])
    assert [*reference.prefix_ids, *own] == reference.encode(PROBE_TEXTS[0])
    marked = "the<reserved_106>end"
    assert library.encode(marked) == reference.encode(marked)
    if name == "tokenizer.model":
        assert library.convert_tokens_to_ids("<reserved_106>") in genai.Tokenizer(str(out)).encode(
            marked
        )


def test_greedy_generation_is_that_of_transformers(llama, out):
    jaxconv.convert(llama.folder, out, to="onnx", bits=32)
    model, prompt = genai.Model(str(out)), [1, 77, 2, 0, 1, 300]  # with a stop token inside
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=20)
    generator = genai.Generator(model, settings)
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
    ids = torch.tensor([prompt])
    expected = llama.model.generate(ids, attention_mask=torch.ones_like(ids), max_length=20)
    assert list(generator.get_sequence(0)) == expected[0].tolist()
