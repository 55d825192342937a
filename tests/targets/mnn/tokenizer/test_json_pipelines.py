"""tokenizer.json in the real runtime, against the `tokenizers` library."""

import json
import random
import unicodedata

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers

from jaxconv.errors import JaxconvError
from jaxconv.sources.tokenizer.byte_alphabet import ALPHABET
from jaxconv.sources.tokenizer.probes import PROBE_TEXTS
from jaxconv.sources.tokenizer.reference import Reference
from tests.support.tokenizers import (
    LLAMA3_SPLIT,
    QWEN_SPLIT,
    MnnTokenizer,
    byte_level,
    edit_json,
    llama2_normalizer,
    mixed_texts,
    save,
    sentencepiece_style,
    split_then_bytes,
)

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_SPLIT = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def gpt2_split(add_prefix_space=False):
    return pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space)


def before_bytes(step):
    return byte_level(pre_tokenizers.Sequence([step, gpt2_split()]))


def adding(tokenizer, *texts, special=True, normalized=False, **options):
    tokenizer.add_tokens(
        [AddedToken(text, special=special, normalized=normalized, **options) for text in texts]
    )
    return tokenizer


def without_some_merges(tokenizer):
    """Strands many tokens, some of them the start of others."""
    document = json.loads(tokenizer.to_str())
    document["model"]["ignore_merges"] = True
    del document["model"]["merges"][::3]
    return Tokenizer.from_str(json.dumps(document))


def metaspace(scheme, split=False):
    return sentencepiece_style(pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split))


def gpt_neox():
    tokenizer = adding(byte_level(gpt2_split(), normalizers.NFC()), "<|endoftext|>", " <|late|>")
    return adding(tokenizer, *(" " * n for n in (2, 3, 4, 8)), special=False, normalized=True)


def gemma():
    split = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer = adding(sentencepiece_style(split, normalizers.Replace(" ", "▁")), "<end_of_turn>")
    return adding(tokenizer, "\n", "\n\n", "▁▁", "▁▁▁", "<b>", special=False)


def llama2():
    return sentencepiece_style(normalizer=llama2_normalizer())


PIPELINES = {
    "gpt2": lambda: byte_level(gpt2_split()),
    "prefix space": lambda: adding(byte_level(gpt2_split(True)), "<|end|>"),
    "smollm2": lambda: before_bytes(pre_tokenizers.Digits(individual_digits=True)),
    "runs of digits": lambda: before_bytes(pre_tokenizers.Digits(individual_digits=False)),
    "gpt-neox": gpt_neox,
    "qwen": lambda: adding(
        byte_level(split_then_bytes(QWEN_SPLIT), normalizers.NFC()), "<|im_end|>", "<｜é▁x y｜>"
    ),
    "nfkc": lambda: byte_level(gpt2_split(), normalizers.NFKC()),
    "llama3": lambda: adding(
        without_some_merges(byte_level(split_then_bytes(LLAMA3_SPLIT))), "<|eot_id|>"
    ),
    "tekken": lambda: byte_level(split_then_bytes(TEKKEN_SPLIT)),
    "group that backtracks": lambda: byte_level(split_then_bytes(r"(?i:t|th)e\s?|\d{2}|[一-龥]+")),
    "split removed": lambda: before_bytes(pre_tokenizers.Split(",", "removed")),
    "split inverted": lambda: before_bytes(pre_tokenizers.Split(Regex(r"\S+"), "removed", True)),
    "split to previous": lambda: before_bytes(pre_tokenizers.Split(" ", "merged_with_previous")),
    "split to next": lambda: before_bytes(pre_tokenizers.Split(".", "merged_with_next")),
    "llama2": llama2,
    "llama2 normalized": lambda: adding(llama2(), "</s>", "<pad>", normalized=True),
    "phi3": lambda: adding(llama2(), "<|user|>", "<|end|>", rstrip=True),
    "mistral": lambda: adding(metaspace("first"), "[INST]", "[/INST]"),
    "first with strips": lambda: adding(
        adding(metaspace("first", split=True), "<|r|>", rstrip=True), "<|l|>", lstrip=True
    ),
    "metaspace always": lambda: metaspace("always", split=True),
    "metaspace never": lambda: metaspace("never"),
    "gemma": gemma,
}


@pytest.mark.parametrize("name", PIPELINES)
def test_ids_equal_the_library(name, tmp_path):
    library = PIPELINES[name]()
    save(library, tmp_path, bos="<s>" if library.token_to_id("<s>") else None)
    runtime, reference = MnnTokenizer(tmp_path), Reference(tmp_path, {})
    added = [token.content for token in library.get_added_tokens_decoder().values()]
    for text in mixed_texts(added):
        expected = library.encode(text).ids
        assert runtime.encode(text) == expected, text
        assert reference.encode(text) == expected, text


@pytest.mark.parametrize("name", ["qwen", "llama3", "gpt-neox", "mistral", "gemma"])
def test_every_id_prints_its_bytes(name, tmp_path):
    library = save(PIPELINES[name](), tmp_path)
    runtime = MnnTokenizer(tmp_path, padding=5)
    added = library.get_added_tokens_decoder()
    for token, index in library.get_vocab().items():
        if runtime.tokenizer.byte_level:
            expected = token.encode() if index in added else bytes(map(ALPHABET.index, token))
        elif token.startswith("<0x"):
            expected = bytes.fromhex(token[3:5])
        else:
            expected = token.replace("▁", " ").encode()
        # The Python binding ends a string at NUL.
        assert runtime.decode(index) == expected.partition(b"\0")[0], token
    size = library.get_vocab_size()
    assert [runtime.decode(index) for index in range(size, size + 5)] == [b""] * 5


def test_ignore_merges_keeps_whole_words_only(tmp_path):
    library = save(PIPELINES["llama3"](), tmp_path)
    runtime = MnnTokenizer(tmp_path)
    words = [decoders.ByteLevel().decode([token]) for token in library.get_vocab()]
    texts = [text for word in words for text in (word, word + "x", "x" + word) if "\0" not in text]
    expected = [encoding.ids for encoding in library.encode_batch(texts)]
    assert list(map(runtime.encode, texts)) == expected
    library.model.ignore_merges = False
    assert sum(library.encode(t).ids != ids for t, ids in zip(texts, expected, strict=True)) > 50


def test_nfc_composes_every_character(tmp_path):
    library = save(PIPELINES["qwen"](), tmp_path)
    runtime = MnnTokenizer(tmp_path)
    old = unicodedata.ucd_3_2_0  # the library's tables are older than Python's
    characters = [c for c in map(chr, range(0x30000)) if old.normalize("NFD", c) != c]
    random.Random(0).shuffle(characters)
    marks_in_typing_order = "ê\u0323 e\u0302\u0323 ب\u0651\u064e ב\u05bc\u05b8"
    for form in (" ".join(characters), old.normalize("NFD", " ".join(characters))):
        for start in range(0, len(form), 4000):
            text = form[start : start + 4000] + " " + marks_in_typing_order
            assert runtime.encode(text) == library.encode(text).ids


def test_unknown_characters_without_byte_fallback(tmp_path):
    save(llama2(), tmp_path)

    def drop_bytes(document):
        model = document["model"]
        model["vocab"] = {t.replace("<0x", "<x"): n for t, n in model["vocab"].items()}
        model.update(byte_fallback=False, fuse_unk=False)

    edit_json(tmp_path / "tokenizer.json", drop_bytes)
    library = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    runtime = MnnTokenizer(tmp_path)
    assert runtime.encode("The 👍👍 ~") == library.encode("The 👍👍 ~").ids
    assert runtime.decode(0) == b"<unk>"
    assert any("unknown character" in note for note in runtime.file.notes)


@pytest.mark.parametrize(
    "pattern", [r"(?<=a)b", r"\p{L}++", r"\bword", r"\p{Han}+", r"[a[b]]", r"(a)\1", r"^a"]
)
def test_a_pattern_that_neither_engine_runs_is_refused(pattern, tmp_path):
    save(byte_level(split_then_bytes(pattern)), tmp_path)
    with pytest.raises(JaxconvError, match="Split pattern"):
        MnnTokenizer(tmp_path)


def test_steps_that_cannot_be_combined_are_refused(tmp_path):
    steps = [pre_tokenizers.Metaspace(prepend_scheme="first"), pre_tokenizers.Digits()]
    save(sentencepiece_style(pre_tokenizers.Sequence(steps)), tmp_path)
    with pytest.raises(JaxconvError, match="prepend_scheme 'first'"):
        MnnTokenizer(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m", "openai-community/gpt2"],
)
def test_published_tokenizers(name, hub_tokenizer):
    folder = hub_tokenizer(name)
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    runtime = MnnTokenizer(folder)
    added = [token.content for token in library.get_added_tokens_decoder().values()]
    for text in mixed_texts(added):
        assert runtime.encode(text) == library.encode(text).ids, text
    for text in PROBE_TEXTS:
        printed = b"".join(map(runtime.decode, runtime.encode(text))).decode()
        assert printed == library.decode(library.encode(text).ids)
