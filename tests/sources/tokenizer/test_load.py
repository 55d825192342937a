import json

import numpy as np
import pytest
from tokenizers import pre_tokenizers
from transformers import GPT2Tokenizer, Qwen2Tokenizer

from jaxconv.errors import JaxconvError
from jaxconv.families import chat_formats
from jaxconv.sources.tokenizer import load_tokenizer
from tests.support.tokenizers import (
    CHATML,
    MnnTokenizer,
    byte_level,
    edit_json,
    mixed_texts,
    sentencepiece_model,
    write_byte_level,
    write_json,
    write_sentencepiece,
    write_settings,
)


@pytest.fixture
def folder(tmp_path):
    write_byte_level(tmp_path)
    return tmp_path


@pytest.mark.parametrize("size", [259, 512, 5000])
def test_size(size, tmp_path):
    write_byte_level(tmp_path, size)
    assert load_tokenizer(tmp_path, {}).size == size


def test_merges_in_both_spellings(folder):
    as_pairs = load_tokenizer(folder, {}).merges

    def join(document):
        document["model"]["merges"] = [f"{a} {b}" for a, b in document["model"]["merges"]]

    edit_json(folder / "tokenizer.json", join)
    assert len(as_pairs) > 200
    np.testing.assert_array_equal(load_tokenizer(folder, {}).merges, as_pairs)


def test_only_tokenizer_json(folder):
    (folder / "tokenizer_config.json").unlink()
    tokenizer = load_tokenizer(folder, {"eos_token_id": 2})
    assert (tokenizer.chat_template, tokenizer.stop_ids, len(tokenizer.added)) == (None, (2,), 3)


@pytest.mark.parametrize("oracle_class", [GPT2Tokenizer, Qwen2Tokenizer])
def test_only_vocab_and_merges(oracle_class, tmp_path):
    library = byte_level(pre_tokenizers.ByteLevel())
    library.model.save(str(tmp_path))
    size = library.get_vocab_size()
    write_json(tmp_path / "added_tokens.json", {"<|endoftext|>": size, "<tool>": size + 1})
    write_settings(tmp_path, tokenizer_class=oracle_class.__name__)
    oracle, runtime = oracle_class.from_pretrained(tmp_path), MnnTokenizer(tmp_path)
    for text in mixed_texts(["<|endoftext|>", "<tool>"], count=50):
        assert runtime.encode(text) == oracle.encode(text), text
    assert runtime.tokenizer.stop_ids == (size,)


def test_tokens_added_only_in_the_config(folder):
    write_settings(folder, added_tokens_decoder={"515": {"content": "<new one>"}})
    runtime = MnnTokenizer(folder)
    assert runtime.encode("<new one><|im_end|>") == [515, 2]
    assert [runtime.decode(514), runtime.decode(515)] == [b"", b"<new one>"]


def test_where_the_template_comes_from(folder):
    def template():
        return load_tokenizer(folder, {}, chat=chat_formats.PHI).chat_template

    write_settings(folder)
    assert template() == chat_formats.PHI.template
    write_json(folder / "chat_template.json", {"chat_template": "processor"})
    assert template() == "processor"
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    write_settings(folder, chat_template=named)
    assert template() == "plain"
    (folder / "chat_template.jinja").write_text("file")
    assert template() == "file"


def test_a_family_format_whose_tokens_are_missing_is_left_out(tmp_path):
    write_sentencepiece(tmp_path)
    tokenizer = load_tokenizer(tmp_path, {}, chat=chat_formats.INTERNLM)
    assert tokenizer.chat_template is None
    assert "<eoa>" in tokenizer.notes[0]


def test_stop_ids_are_the_union_of_all_sources(folder):
    write_json(folder / "special_tokens_map.json", {"eos_token": {"content": "<|endoftext|>"}})
    write_settings(folder, chat_template=CHATML)
    write_json(folder / "generation_config.json", {"eos_token_id": [7, 9]})
    config = {"eos_token_id": 7, "text_config": {"eos_token_id": [11, -1]}}
    assert load_tokenizer(folder, config).stop_ids == (0, 2, 7, 9, 11)


def setting(*path_and_value):
    *path, key, value = path_and_value

    def change(document):
        for step in path:
            document = document[step]
        document[key] = value

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (setting("model", "type", "WordPiece"), "model type 'WordPiece'"),
        (setting("model", "dropout", 0.1), "dropout"),
        (setting("model", "end_of_word_suffix", "</w>"), "end_of_word_suffix"),
        (setting("normalizer", {"type": "Lowercase"}), "normalizer 'Lowercase'"),
        (setting("pre_tokenizer", {"type": "Whitespace"}), "pre-tokenizer 'Whitespace'"),
        (setting("post_processor", {"type": "BertProcessing"}), "post-processor"),
        (setting("added_tokens", [{"id": 3, "content": "a", "single_word": True}]), "single_word"),
        (setting("model", None), "malformed"),
        (setting("model", {}), "lacks 'vocab'"),
        (setting("model", "vocab", []), "vocab must be"),
        (setting("model", "vocab", "new", "7"), "not a token id"),
        (setting("model", "vocab", "new", 10**12), "not a token id"),
        (setting("model", "vocab", "new", 7), "share the id 7"),
        (setting("model", "vocab", "\ud800", 512), "surrogate"),
        (setting("model", "merges", ["a b c"]), "two parts"),
        (setting("model", "merges", [["a", "nowhere"]]), "needs 'nowhere'"),
        (setting("model", "merges", [["Q", "Q"]]), "needs 'QQ'"),
        (setting("added_tokens", [{"id": -1, "content": "a"}]), "not a token id"),
        (setting("added_tokens", [{"id": 3, "content": 5}]), "must be of type str"),
    ],
)
def test_a_bad_tokenizer_json_is_named_with_its_cause(change, cause, folder):
    edit_json(folder / "tokenizer.json", change)
    with pytest.raises(JaxconvError, match=cause) as error:
        load_tokenizer(folder, {})
    assert "tokenizer.json" in str(error.value) or cause == "single_word"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer_config.json", {"eos_token": 2}, "must be of type str"),
        ("tokenizer_config.json", {"added_tokens_decoder": {"x": {}}}, "malformed"),
        ("tokenizer_config.json", {"chat_template": 3}, "chat_template must be"),
        ("tokenizer_config.json", {"chat_template": [{"name": "a", "template": ""}]}, "default"),
        ("added_tokens.json", {"a": None}, "not a token id"),
        ("generation_config.json", {"eos_token_id": "</s>"}, "eos_token_id"),
    ],
)
def test_bad_settings_are_named_with_their_cause(name, content, cause, folder):
    write_json(folder / name, content)
    with pytest.raises(JaxconvError, match=f"{name}.*{cause}"):
        load_tokenizer(folder, {})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", b'{"model": ', "not valid JSON"),
        ("tokenizer.model", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("tokenizer.model", b"", "SentencePiece"),
        ("tokenizer.model", b"IQ== 0\nIg== 1\n", "SentencePiece"),
        ("qwen.tiktoken", b"IQ== 0\nIg== 5\n", "rank"),
        ("qwen.tiktoken", b"IQ== 0\n!! 1\n", "base64"),
        ("vocab.json", json.dumps({"a": 0}).encode(), "merges.txt is missing"),
        ("README.md", b"", "has no tokenizer"),
    ],
)
def test_an_unreadable_vocabulary(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(JaxconvError, match=cause):
        load_tokenizer(tmp_path, {})


def test_a_cut_off_sentencepiece_model(tmp_path):
    for length in range(1000, 1020):  # some cuts fall between two pieces
        (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model()[:length])
        with pytest.raises(JaxconvError, match=r"tokenizer\.model is not a .*SentencePiece"):
            load_tokenizer(tmp_path, {})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"normalization_rule_name": "nfkc_cf"}, "nfkc_cf"),
        ({"treat_whitespace_as_suffix": True}, "treat_whitespace_as_suffix"),
        ({"model_type": "char"}, "model_type"),
    ],
)
def test_unsupported_sentencepiece_settings(options, cause, tmp_path):
    write_sentencepiece(tmp_path, **options)
    with pytest.raises(JaxconvError, match=cause):
        load_tokenizer(tmp_path, {})


@pytest.mark.parametrize("name", ["tokenizer.model", "vocab.json"])
def test_an_unknown_class_is_not_guessed_at(name, tmp_path):
    (tmp_path / name).write_text("{}")
    write_settings(tmp_path, tokenizer_class="HomeMadeTokenizer")
    with pytest.raises(JaxconvError, match="HomeMadeTokenizer"):
        load_tokenizer(tmp_path, {})
