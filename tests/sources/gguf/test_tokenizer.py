"""Tokenizers from metadata, in MNN, against llama.cpp reading the same file."""

import json

import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import jaxconv
from jaxconv.errors import JaxconvError
from jaxconv.families.chat_formats import QWEN
from jaxconv.sources.gguf.splitting import RULES
from jaxconv.sources.locate import open_checkpoint, source_tokenizer
from jaxconv.targets.mnn.runtime import Runtime
from tests.support import tokenizers
from tests.support.gguf_files import llama_cpp, write_gguf
from tests.support.models import Tiny

# Composed characters only: llama.cpp does not normalize.
TEXT = "<|im_start|>The cat's 12345 (dogs)  DON'T askWhat/\n\n  é 你好，世界 🙂 x\t<|im_end|> The"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Tiny.build("llama", tmp_path_factory.mktemp("model"), vocab_size=1024)


def metadata(**values):
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()}


def padded(tokens, kinds):
    tokens = [*tokens, "<|im_start|>", "<|im_end|>"]
    spare = range(len(tokens), 1024)
    return metadata(
        tokens=tokens + [f"[PAD{index}]" for index in spare],
        token_type=[*kinds, 3, 4] + [5] * len(spare),
    )


def assert_same_ids(model, tmp_path, values):
    path = write_gguf(model.folder, tmp_path / "m.gguf", metadata=values)
    options = ["--ids", "--no-bos", "--no-escape", "--log-disable"]
    expected = json.loads(llama_cpp("llama-tokenize", "-m", path, "-p", TEXT, *options))
    jaxconv.convert(path, tmp_path / "out")
    assert Runtime(tmp_path / "out").encode(TEXT) == expected


@pytest.mark.parametrize("rule", {rule: name for name, rule in reversed(RULES.items())}.values())
def test_splitting_rules(model, tmp_path, rule):
    bpe = json.loads(tokenizers.byte_level(None).to_str())["model"]
    values = padded(sorted(bpe["vocab"], key=bpe["vocab"].get), [1] * len(bpe["vocab"]))
    merges, end = [" ".join(merge) for merge in bpe["merges"]], len(bpe["vocab"])
    values |= metadata(pre=rule, merges=merges, add_bos_token=False, eos_token_id=end)
    assert_same_ids(model, tmp_path, values)


@pytest.mark.parametrize("prefix", [None, False])
def test_sentencepiece(model, tmp_path, prefix):
    pieces = ModelProto.FromString(tokenizers.sentencepiece_model()).pieces
    values = padded([piece.piece for piece in pieces], [piece.type for piece in pieces])
    scores = [piece.score for piece in pieces] + [-1000.0] * (1024 - len(pieces))
    values |= metadata(model="llama", pre="default", merges=None, scores=scores, bos_token_id=1)
    assert_same_ids(
        model, tmp_path, values | metadata(add_space_prefix=prefix, add_bos_token=False)
    )


def read(llama, tmp_path, values, chat=None):
    path = write_gguf(llama.folder, tmp_path / "m.gguf", metadata=values)
    return source_tokenizer(open_checkpoint(path), chat)


def test_template_frame_and_stops(llama, tmp_path):
    values = metadata(pre="llama-bpe", bos_token_id=1, eos_token_id=7, eot_token_id=9)
    tokenizer = read(llama, tmp_path, values, QWEN)
    assert tokenizer.chat_template == tokenizers.CHATML
    assert (tokenizer.prefix_ids, tokenizer.stop_ids) == ((1,), (0, 2, 7, 9))


def test_the_family_supplies_a_missing_template(llama, tmp_path):
    tokenizer = read(llama, tmp_path, {"tokenizer.chat_template": None}, QWEN)
    assert tokenizer.chat_template == QWEN.template


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"pre": "viking"}, "tokenizer.ggml.pre` = 'viking'"),
        ({"pre": None}, "tokenizer.ggml.pre` is missing"),
        ({"model": "bert"}, "bert"),
        ({"merges": ["zzz qqq"]}, "a merge needs"),
        ({"tokens": [1, 2]}, "malformed"),
        ({"token_type": [1]}, "token_type"),
        ({"eos_token_id": 512}, "outside the vocabulary"),
    ],
    ids=str,
)
def test_refusals(llama, tmp_path, values, message):
    with pytest.raises(JaxconvError, match=message):
        read(llama, tmp_path, metadata(**values))
