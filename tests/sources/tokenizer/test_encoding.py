"""The encoder for calibration text, against each vocabulary's own library."""

import pytest
from tokenizers import normalizers, pre_tokenizers

from jaxconv.sources.tokenizer import load_tokenizer
from jaxconv.sources.tokenizer.encoding import Encoder
from jaxconv.sources.tokenizer.reference import Reference
from tests.support import tokenizers as made
from tests.support.tokenizers import CORPUS, save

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
    "tiktoken": made.write_tiktoken,
    "chatglm": lambda folder: made.write_chatglm(folder, 20),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_ids_are_the_librarys(kind, tmp_path):
    WRITERS[kind](tmp_path)
    encoder, reference = Encoder(load_tokenizer(tmp_path, {})), Reference(tmp_path, {})
    for text in CORPUS[:40]:
        assert encoder.encode(text) == reference.encode(text), text
