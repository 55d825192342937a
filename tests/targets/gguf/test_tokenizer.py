"""Token ids, chat prompts and stop tokens in llama.cpp, against each source's own library."""

import json
import unicodedata

import pytest
from tokenizers import normalizers, pre_tokenizers

import jaxconv
from jaxconv import JaxconvError
from jaxconv.families import chat_formats
from jaxconv.sources.tokenizer.probes import PROBE_CHATS
from jaxconv.sources.tokenizer.reference import Reference
from jaxconv.targets.gguf.output import GgufOutput
from jaxconv.targets.output import Questions
from tests.support import tokenizers as make
from tests.support.gguf_files import llama_cpp, require_llama_cpp
from tests.support.tokenizer_sources import DIGITS, SOURCES, chatml, pieces


def asked(roomy, folder, out, texts):
    require_llama_cpp()
    jaxconv.convert(roomy.folder, out, to="gguf", type="bf16", tokenizer=folder)
    reference = Reference(folder, {})
    answers = GgufOutput(out).ask(Questions(texts=texts, chats=PROBE_CHATS))
    assert answers.prompt_ids == [reference.chat_ids(chat) for chat in PROBE_CHATS]
    return reference, answers.text_ids


@pytest.mark.parametrize("name", SOURCES)
def test_ids_and_prompts(roomy, tmp_path, out, name):
    SOURCES[name](folder := tmp_path / "tokenizer")
    extra = ("<think>", "<|im_end|>", "<|début|>", "<s>")
    texts = [unicodedata.normalize("NFC", text) for text in make.mixed_texts(extra, 40)[1:]]
    reference, ids = asked(roomy, folder, out, texts)
    assert [t for t, own in zip(texts, ids, strict=True) if own != reference.encode(t)] == []
    printed = llama_cpp("llama-tokenize", "-m", out, "--ids", "--log-disable", "-p", texts[0])
    assert json.loads(printed) == ids[0]


def test_a_space_only_at_the_start_gives_way_to_exact_prompts(roomy, tmp_path, out):
    pieces(
        tmp_path / "t", pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    )
    reference, ids = asked(roomy, tmp_path / "t", out, [" The cat"])
    assert ids == [reference.encode("The cat")]


def test_chatglms_two_opening_tokens(roomy, tmp_path, out):
    make.write_sentencepiece(folder := tmp_path / "t")
    template = chat_formats.CHATGLM2.template
    make.write_settings(folder, tokenizer_class="ChatGLMTokenizer", chat_template=template)
    reference, ids = asked(roomy, folder, out, ["philosophy"])
    assert ids == [reference.encode("philosophy")[2:]]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda folder: chatml(folder, make.split_then_bytes(r"\w+")), "splitting text"),
        (lambda folder: chatml(folder, DIGITS, normalizers.NFKC()), "rewrites text"),
        (make.write_chatglm, "neither byte-level BPE"),
    ],
)
def test_a_tokenizer_that_llama_cpp_lacks_is_refused(roomy, tmp_path, out, write, cause):
    write(tmp_path / "t")
    with pytest.raises(JaxconvError, match=cause):
        jaxconv.convert(roomy.folder, out, to="gguf", tokenizer=tmp_path / "t")
