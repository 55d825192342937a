"""A tokenizer folder of each kind that makers publish, with a chat template."""

from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers

from tests.support import tokenizers as make

BRACKETS = "{% for m in messages %}{{ bos_token }}[{{ m.role }}] {{ m.content }}</s>{% endfor %}"


def piece_decoder(strips):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strips)


def chatml(folder, split, normalizer=None, **settings):
    tokenizer = make.byte_level(split, normalizer)
    tokenizer.add_special_tokens([*make.CHATML_TOKENS, "<|début|>"])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(["<think>", "  and"])
    tokenizer.model.ignore_merges = "bos" in settings
    template = "{{ bos_token }}" * ("bos" in settings) + make.CHATML
    make.save(tokenizer, folder, eos_token="<|im_end|>", chat_template=template, **settings)


def pieces(folder, strips=True, **steps):
    tokenizer = make.sentencepiece_style(**steps)
    tokenizer.decoder = piece_decoder(strips)
    make.save(tokenizer, folder, "<s>", eos_token="</s>", chat_template=BRACKETS)


def stripping(folder):
    """Like Phi-3's."""
    tokenizer = make.sentencepiece_style(normalizer=make.llama2_normalizer())
    tokenizer.decoder = piece_decoder(True)
    tokenizer.add_special_tokens(["<|endoftext|>", AddedToken("<|end|>", rstrip=True)])
    template = "{% for m in messages %}<s>{{ m.content }}<|end|>\n{% endfor %}"
    make.save(tokenizer, folder, "<s>", eos_token="<|end|>", chat_template=template)


def sentencepiece(folder):
    make.write_sentencepiece(folder, user_defined_symbols=("<reserved_106>",))
    make.write_settings(folder, bos_token="<s>", eos_token="</s>", chat_template=BRACKETS)


def tiktoken(folder):
    make.write_tiktoken(folder)
    make.write_settings(folder, tokenizer_class="QWenTokenizer", chat_template=make.CHATML)


DIGITS = pre_tokenizers.Sequence(
    [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
)
SOURCES = {
    "gpt-2": lambda folder: chatml(folder, pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "smollm": lambda folder: chatml(folder, DIGITS),
    "qwen2": lambda f: chatml(f, make.split_then_bytes(make.QWEN_SPLIT), normalizers.NFC()),
    "llama3": lambda f: chatml(f, make.split_then_bytes(make.LLAMA3_SPLIT), bos="<|début|>"),
    "llama2": lambda folder: pieces(folder, normalizer=make.llama2_normalizer()),
    "gemma": lambda folder: pieces(folder, False, normalizer=normalizers.Replace(" ", "▁")),
    "phi3": stripping,
    "tokenizer.model": sentencepiece,
    "tiktoken": tiktoken,
}
