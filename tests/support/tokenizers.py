"""Tiny tokenizers with the pipelines that model makers publish."""

import base64
import io
import json
import random
import tempfile
from functools import cache
from pathlib import Path

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from jaxconv.sources.tokenizer import load_tokenizer
from jaxconv.sources.tokenizer.probes import PROBE_TEXTS
from jaxconv.targets.mnn.tokenizer import encode_tokenizer

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
CHATML_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN_SPLIT = _WORDS + r"\p{N}" + _REST
LLAMA3_SPLIT = _WORDS + r"\p{N}{1,3}" + _REST

CORPUS = [
    *PROBE_TEXTS[:-1],  # emoji stay unseen, so that they fall back on bytes
    "The cat and The dog. (The) user asks, the assistant answers; the system waits.",
    "Theory of philosophy: What is the question? Answer briefly in French.",
] * 3


def mixed_texts(extra=(), count=150):
    """The probes, then seeded jumbles of their fragments, of whitespace and of `extra`."""
    rng = random.Random(0)
    inserts = [" ", "  ", "\n", "The", "▁", *extra, *extra]

    def fragment():
        if rng.random() < 0.5:
            return rng.choice(inserts)
        text = rng.choice(PROBE_TEXTS)
        start = rng.randrange(len(text))
        return text[start : start + rng.randint(1, 12)]

    jumbles = ("".join(fragment() for _ in range(rng.randint(1, 8))) for _ in range(count))
    return ["", *PROBE_TEXTS, *extra, *jumbles]


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def write_settings(folder, **settings):
    write_json(Path(folder) / "tokenizer_config.json", settings)


def write_byte_level(folder, vocab_size=512):
    """Exactly `vocab_size` tokens, from 259 up, with ChatML. Ids 0 to 2 are `CHATML_TOKENS`."""
    folder = Path(folder)
    write_settings(
        folder,
        tokenizer_class="PreTrainedTokenizerFast",
        eos_token="<|im_end|>",
        chat_template=CHATML,
    )
    write_json(folder / "tokenizer.json", _sized_byte_level(vocab_size))


@cache
def _sized_byte_level(vocab_size):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    _train(tokenizer, vocab_size, CHATML_TOKENS)
    document = json.loads(tokenizer.to_str())
    document["decoder"] = document["pre_tokenizer"]
    vocabulary = document["model"]["vocab"]
    vocabulary.update({f"<filler{n}>": n for n in range(len(vocabulary), vocab_size)})
    return document


def _train(tokenizer, vocab_size, special=()):
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=list(special),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)


def split_then_bytes(pattern):
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


@cache
def _unsplit_byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    _train(tokenizer, 1000)
    return tokenizer.to_str()


def byte_level(pre_tokenizer, normalizer=None):
    """Its merges cross word boundaries, so any mistake in splitting changes the ids."""
    tokenizer = Tokenizer.from_str(_unsplit_byte_level())
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.normalizer = normalizer
    return tokenizer


@cache
def sentencepiece_model(**options):
    """The bytes of a tokenizer.model, trained as Llama's was unless `options` say otherwise."""
    from sentencepiece import SentencePieceTrainer

    llama = {
        "model_type": "bpe",
        "vocab_size": 800,
        "hard_vocab_limit": False,
        "byte_fallback": True,
        "character_coverage": 1.0,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "split_digits": True,
    }
    lists = {key: list(value) for key, value in options.items() if isinstance(value, tuple)}
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(line for text in CORPUS for line in text.splitlines()),
        model_writer=model,
        minloglevel=2,
        num_threads=1,
        **llama | options | lists,
    )
    return model.getvalue()


def write_sentencepiece(folder, name="tokenizer.model", **options):
    Path(folder).mkdir(parents=True, exist_ok=True)
    (Path(folder) / name).write_bytes(sentencepiece_model(**options))


def write_chatglm(folder, num_image_tokens=0):
    """ChatGLM-6B's ice_text.model."""
    blanks = (f"<|blank_{length}|>" for length in range(2, 81))
    write_sentencepiece(
        folder,
        "ice_text.model",
        model_type="unigram",
        normalization_rule_name="nmt_nfkc",
        remove_extra_whitespaces=True,
        user_defined_symbols=("<n>", "[MASK]", "[gMASK]", "<sop>", "<eop>", "<|tab|>", *blanks),
    )
    write_settings(folder, tokenizer_class="ChatGLMTokenizer", num_image_tokens=num_image_tokens)


def sentencepiece_style(pre_tokenizer=None, normalizer=None):
    """The tokenizer.json form of `sentencepiece_model()`."""
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_proto=sentencepiece_model())
    vocabulary = {model.id_to_piece(index): index for index in range(len(model))}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in vocabulary
        for cut in range(1, len(piece))
        if piece[:cut] in vocabulary and piece[cut:] in vocabulary
    ]
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    )
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.normalizer = normalizer
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return tokenizer


def llama2_normalizer():
    return normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])


def write_tiktoken(folder):
    """Qwen's qwen.tiktoken. Returns the ranks."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    to_byte = {letter: byte for byte, letter in bytes_to_unicode().items()}
    vocabulary = json.loads(_unsplit_byte_level())["model"]["vocab"]
    ranks = {bytes(map(to_byte.get, token)): rank for token, rank in vocabulary.items()}
    ranks[b" xyzzy"] = len(ranks)  # no two tokens join into this one
    write_settings(folder, tokenizer_class="QWenTokenizer")
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())
    (Path(folder) / "qwen.tiktoken").write_bytes(b"".join(lines))
    return ranks


def save(tokenizer, folder, bos=None, **settings):
    """With `bos`, the post-processor puts that token before each text."""
    if bos:
        special = [(bos, tokenizer.token_to_id(bos))]
        tokenizer.post_processor = processors.TemplateProcessing(f"{bos} $A", None, special)
        settings["bos_token"] = bos
    write_settings(folder, **settings)
    tokenizer.save(str(Path(folder) / "tokenizer.json"))
    return tokenizer


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    write_json(path, document)


def stage_for_mnn(file, folder):
    """A folder from which MNN loads a `TokenizerFile` before it fails on the graph."""
    write_json(folder / "config.json", {"tokenizer_file": file.name})
    write_json(folder / "llm_config.json", file.llm_config)
    (folder / file.name).write_bytes(file.data)
    for name in ("llm.mnn", "llm.mnn.weight", "embeddings_bf16.bin"):
        (folder / name).write_bytes(bytes(64))
    return folder / "config.json"


class MnnTokenizer:
    """A source folder's tokenizer, converted and loaded in the real runtime."""

    def __init__(self, source, config=None, chat=None, padding=0):
        import MNN.llm

        self.tokenizer = load_tokenizer(Path(source), config or {}, chat=chat)
        self.file = encode_tokenizer(self.tokenizer, self.tokenizer.size + padding)
        with tempfile.TemporaryDirectory() as folder:
            self._llm = MNN.llm.create(str(stage_for_mnn(self.file, Path(folder))))._c_obj
            self._llm.load()
        self.encode = self._llm.tokenizer_encode
        self.prompt = self._llm.apply_chat_template

    def decode(self, index):
        try:
            return self._llm.tokenizer_decode(index).encode()
        except UnicodeDecodeError as error:  # the binding insists on whole characters
            return error.object

    def configure(self, settings):
        self._llm.set_config(json.dumps(settings))

    def chat_ids(self, messages):
        return self.encode(self.prompt(messages))
