"""SentencePiece and tiktoken files in the real runtime, against those libraries."""

import unicodedata

import pytest
import tiktoken
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

from jaxconv.families import chat_formats
from jaxconv.sources.tokenizer.probes import PROBE_CHATS
from jaxconv.sources.tokenizer.reference import Reference
from tests.support.tokenizers import (
    QWEN_SPLIT,
    MnnTokenizer,
    mixed_texts,
    sentencepiece_model,
    write_chatglm,
    write_sentencepiece,
    write_settings,
    write_tiktoken,
)

CHAT = [
    {"role": "user", "content": "The philosophy"},
    {"role": "assistant", "content": "你好"},
    {"role": "user", "content": "Why?"},
]
SYMBOLS = ("<eoa>", "<b>", "\n", "\n\n", "▁▁", "he")
MODELS = {
    "llama": {},
    "no dummy prefix": {"add_dummy_prefix": False},
    "user-defined symbols": {"user_defined_symbols": SYMBOLS},
    "library defaults": {"normalization_rule_name": "nmt_nfkc", "remove_extra_whitespaces": True},
    "unigram": {"model_type": "unigram"},
}


def library_of(path):
    return SentencePieceProcessor(model_file=str(path))


def assert_encodes(runtime, text, expected):
    ids = runtime.encode(text)
    if runtime.tokenizer.algorithm == "bpe":
        assert ids == expected, text
    else:  # "II" + "I" scores the same as "I" + "II", and the two break the tie differently
        assert sorted(ids) == sorted(expected), text
        assert b"".join(map(runtime.decode, ids)) == b"".join(map(runtime.decode, expected))
        assert any("unigram" in note for note in runtime.file.notes)


def assert_chat(folder, chat, expected):
    runtime, reference = MnnTokenizer(folder, chat=chat), Reference(folder, {}, chat)
    assert runtime.chat_ids(CHAT) == expected
    for messages in (CHAT, *PROBE_CHATS):
        assert runtime.chat_ids(messages) == reference.chat_ids(messages)
        assert reference.prefix_text + runtime.prompt(messages) == reference.chat_prompt(messages)
    for text in mixed_texts([token.text for token in runtime.tokenizer.added], count=30):
        assert_encodes(runtime, text, reference.encode(text))
    return runtime


@pytest.mark.parametrize("name", MODELS)
def test_only_tokenizer_model(name, tmp_path):
    write_sentencepiece(tmp_path, **MODELS[name])
    library, runtime = library_of(tmp_path / "tokenizer.model"), MnnTokenizer(tmp_path)
    for text in mixed_texts(SYMBOLS):
        assert_encodes(runtime, text, library.encode(text, add_bos=True))


def test_a_word_with_and_without_its_space(tmp_path):
    proto = sentencepiece_model_pb2.ModelProto.FromString(sentencepiece_model())
    known = {piece.piece for piece in proto.pieces}
    for text in sorted({"he", "The", "▁The"} - known):
        proto.pieces.add(piece=text, score=-1e9)
    (tmp_path / "tokenizer.model").write_bytes(proto.SerializeToString())
    library, runtime = library_of(tmp_path / "tokenizer.model"), MnnTokenizer(tmp_path)
    ids = runtime.encode("The\nThe")
    assert library.id_to_piece(ids) == ["<s>", "▁The", "<0x0A>", "The"]
    assert b"".join(map(runtime.decode, ids[1:])) == b" The\nThe"


def test_the_characters_that_mark_tokens_stay_inside_the_vocabulary(tmp_path):
    model = sentencepiece_model(user_defined_symbols=SYMBOLS)
    proto = sentencepiece_model_pb2.ModelProto.FromString(model)
    proto.pieces.add(piece="\U00100000", score=-1e9)
    (tmp_path / "tokenizer.model").write_bytes(proto.SerializeToString())
    library, runtime = library_of(tmp_path / "tokenizer.model"), MnnTokenizer(tmp_path)
    assert runtime.encode("".join(SYMBOLS)) == library.encode("".join(SYMBOLS), add_bos=True)
    assert runtime.encode("a\U00100001") == library.encode("a\ufffd", add_bos=True)


def test_equal_scores_merge_from_the_left(tmp_path):
    proto = sentencepiece_model_pb2.ModelProto.FromString(sentencepiece_model())
    for piece in proto.pieces:
        piece.score = piece.score // 50
    (tmp_path / "tokenizer.model").write_bytes(proto.SerializeToString())
    library, runtime = library_of(tmp_path / "tokenizer.model"), MnnTokenizer(tmp_path)
    for text in mixed_texts():
        assert runtime.encode(text) == library.encode(text, add_bos=True), text


@pytest.mark.parametrize(("legacy", "after_token"), [(True, "▁The"), (False, "T")])
def test_space_after_a_special_token(legacy, after_token, tmp_path):
    write_sentencepiece(tmp_path)
    write_settings(tmp_path, tokenizer_class="LlamaTokenizer", legacy=legacy)
    library, runtime = library_of(tmp_path / "tokenizer.model"), MnnTokenizer(tmp_path)
    pieces = library.id_to_piece(runtime.encode("The</s>The"))
    assert pieces[:3] == ["<s>", "▁The", "</s>"]
    assert pieces[3].startswith(after_token)
    reference = Reference(tmp_path, {})
    for text in mixed_texts(["<s>", "</s>"]):
        assert runtime.encode(text) == reference.encode(text), text


@pytest.mark.parametrize(
    ("chat", "user", "assistant", "end"),
    [
        (chat_formats.BAICHUAN, "<reserved_102>", "<reserved_103>", [2]),
        (chat_formats.BAICHUAN2, "<reserved_106>", "<reserved_107>", []),
    ],
)
def test_baichuan(chat, user, assistant, end, tmp_path):
    write_sentencepiece(tmp_path, user_defined_symbols=(user, assistant))
    eos = {"__type": "AddedToken", "content": "</s>", "single_word": True}
    write_settings(
        tmp_path, tokenizer_class="BaichuanTokenizer", add_bos_token=False, eos_token=eos
    )
    library = library_of(tmp_path / "tokenizer.model")
    first, answer, second = (library.encode(message["content"]) for message in CHAT)
    user, assistant = library[user], library[assistant]
    assert_chat(tmp_path, chat, [user, *first, assistant, *answer, *end, user, *second, assistant])


def test_internlm(tmp_path):
    write_sentencepiece(tmp_path, user_defined_symbols=("<eoh>", "<eoa>"))
    write_settings(tmp_path, tokenizer_class="InternLMTokenizer")
    library = library_of(tmp_path / "tokenizer.model")
    prompt = "<|User|>:The philosophy\n<|Bot|>:你好<eoa>\n<|User|>:Why?\n<|Bot|>:"
    runtime = assert_chat(tmp_path, chat_formats.INTERNLM, library.encode(prompt, add_bos=True))
    assert runtime.tokenizer.stop_ids == (2, library["<eoa>"])


def test_chatglm2(tmp_path):
    write_sentencepiece(tmp_path)
    write_settings(tmp_path, tokenizer_class="ChatGLMTokenizer")
    library = library_of(tmp_path / "tokenizer.model")
    prompt = "[Round 1]\n\n问：The philosophy\n\n答：你好\n\n[Round 2]\n\n问：Why?\n\n答："
    size = len(library)
    runtime = assert_chat(
        tmp_path, chat_formats.CHATGLM2, [size + 1, size + 3, *library.encode(prompt)]
    )
    assert runtime.tokenizer.size == size + 5


@pytest.mark.parametrize("in_files", [False, True])
def test_chatglm3(in_files, tmp_path):
    write_sentencepiece(tmp_path)
    library = library_of(tmp_path / "tokenizer.model")
    size = len(library)
    published = {
        "chat_template": chat_formats.CHATGLM3.template,
        "added_tokens_decoder": {size + 3: {"content": "sop"}, size + 6: {"content": "<|user|>"}},
    }
    write_settings(tmp_path, tokenizer_class="ChatGLMTokenizer", **(published if in_files else {}))
    roles = {"user": size + 6, "assistant": size + 7}
    expected = [size + 1, size + 3]
    for message in CHAT:
        expected += [roles[message["role"]], *library.encode("\n")]
        expected += library.encode(message["content"])
    runtime = assert_chat(tmp_path, chat_formats.CHATGLM3, [*expected, roles["assistant"]])
    assert {2, roles["user"]} <= set(runtime.tokenizer.stop_ids)


@pytest.mark.parametrize("offset", [0, 20000])
def test_chatglm_6b(offset, tmp_path):
    write_chatglm(tmp_path, offset)
    library = library_of(tmp_path / "ice_text.model")

    def shifted(text):
        return [offset + index for index in library.encode(text)]

    ending = [offset + library["[gMASK]"], offset + library["<sop>"]]
    prompt = "[Round 0]<n>问：The philosophy<n>答：你好<n>[Round 1]<n>问：Why?<n>答："
    runtime = assert_chat(tmp_path, chat_formats.CHATGLM, shifted(prompt) + ending)
    assert runtime.chat_ids(CHAT[:1]) == shifted("The philosophy") + ending
    assert runtime.tokenizer.stop_ids == (offset + library["<eop>"],)
    code = "if a:\n\tb" + " " * 85 + "c"
    ids = runtime.encode(code)
    assert ids == shifted("if a:<n><|tab|>b<|blank_80|><|blank_5|>c")
    assert b"".join(map(runtime.decode, ids)).decode() == " " + code


def test_qwen_tiktoken(tmp_path):
    ranks = write_tiktoken(tmp_path)
    names = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|extra_0|>"]
    special = {name: len(ranks) + n for n, name in enumerate(names)}
    library = tiktoken.Encoding(
        "tiny", pat_str=QWEN_SPLIT, mergeable_ranks=ranks, special_tokens=special
    )
    turns = [{"role": "system", "content": "You are a helpful assistant."}, *CHAT]
    prompt = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in turns)
    expected = library.encode(prompt + "<|im_start|>assistant\n", allowed_special="all")
    runtime = assert_chat(tmp_path, chat_formats.QWEN, expected)
    for text in mixed_texts([*names, " xyzzy"]):
        composed = unicodedata.normalize("NFC", text)
        assert runtime.encode(text) == library.encode(composed, allowed_special="all"), text
    for index in set(range(library.n_vocab)) - {ranks[b"\0"]}:  # the binding cannot return NUL
        assert runtime.decode(index) == library.decode_single_token_bytes(index)
    assert runtime.tokenizer.stop_ids == tuple(special.values())[:3]
    assert runtime.tokenizer.size == len(ranks) + 208
