"""The encoder for calibration text, against each vocabulary's own library."""

import pytest
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from jaxconv.sources.tokenizer import load_tokenizer
from jaxconv.sources.tokenizer.encoding import TextEncoder, as_json
from jaxconv.sources.tokenizer.reference import Reference
from tests.support import tokenizers as made
from tests.support.tokenizers import CORPUS, save

PIECES = ("<reserved_106>", "<b>", "\n", "\n\n", "▁▁", "he", "a|b")
MARKED = ["the</s>the", "<reserved_106>the", "a|b a <b><b> the\n\n\nend  of <reserved_106>"]
WRITERS = {
    "byte level": made.write_byte_level,
    "split": lambda folder: save(
        made.byte_level(made.split_then_bytes(made.QWEN_SPLIT), normalizers.NFC()), folder
    ),
    "metaspace": lambda folder: save(made.sentencepiece_style(pre_tokenizers.Metaspace()), folder),
    "llama 2": lambda folder: save(
        made.sentencepiece_style(None, made.llama2_normalizer()), folder
    ),
    "sentencepiece": made.write_sentencepiece,
    "user-defined pieces": lambda f: made.write_sentencepiece(f, user_defined_symbols=PIECES),
    "one leading space": lambda folder: (
        made.write_sentencepiece(folder),
        made.write_settings(folder, legacy=False, eos_token="</s>"),
    ),
    "tiktoken": made.write_tiktoken,
    "chatglm": lambda folder: made.write_chatglm(folder, 20),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_ids_are_the_librarys(kind, tmp_path):
    WRITERS[kind](tmp_path)
    encoder, reference = TextEncoder(load_tokenizer(tmp_path, {})), Reference(tmp_path, {})
    saved = Tokenizer.from_str(as_json(load_tokenizer(tmp_path, {})))
    for text in (*CORPUS[:40], *MARKED):
        if kind == "user-defined pieces" and text in PIECES:  # alone, it gets no space before it
            continue
        if kind == "one leading space":  # the library adds none to a text that has one
            text = text.lstrip(" ")
        if kind != "chatglm" or text not in MARKED:
            assert encoder.encode(text) == reference.encode(text), text
        if kind != "chatglm":  # whose saved form appends two tokens
            assert saved.encode(text).ids == reference.encode(text), text
