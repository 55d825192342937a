"""Texts and conversations on which a converted tokenizer must agree with its source."""

from collections.abc import Iterator
from contextlib import suppress

from jaxconv.sources.tokenizer.chat_template import Messages, TemplateFailure, render
from jaxconv.sources.tokenizer.model import Tokenizer

PROBE_TEXTS = (
    "The quick brown fox. The end, isn't it? I'LL say we've WON'T.",
    " leading space, trailing space ",
    "two  spaces,   three,\tone tab\t\ttwo\n\nblank line\r\nCRLF \n \n    indented",
    "   ",
    "\n",
    "def area(r: float) -> float:\n    return 3.14159 * r ** 2  # πr²\n\n\nprint(area(10))\n",
    'if (camelCase[i++] != NULL) { HTTPServer::run("a\\n", &x); } // <b>ok</b>',
    "1 22 333 4444 55555 1,234.56 2024-01-31 0x1F  7",
    "٣٤٥ १२३ １２３ ½ ² Ⅷ 第3章",
    "你好，世界！今天天气很好。",
    "こんにちは、カタカナと漢字。\u3000全角",
    "안녕하세요, 세계!",
    "Привет, мир! Γειά σου Κόσμε.",
    "مرحبا بالعالم، שלום עולם, می\u200cخواهم",
    "नमस्ते दुनिया, สวัสดีชาวโลก",
    "Tiếng Việt: nhiều việc. Příliš žluťoučký kůň. Größe, naïve\u00a0café",
    "cafe\u0301 Vie\u0323\u0302t \u212b \u1112\u1161\u11ab",
    "👍🏽 👨\u200d👩\u200d👧 🇯🇵 ❤\ufe0f “quoted” — 5 € …",
)

_SYSTEM = {"role": "system", "content": "Answer briefly."}
_QUESTION = {"role": "user", "content": "What is 2 + 2?"}
_HISTORY = (
    _QUESTION,
    {"role": "assistant", "content": "It's 4."},
    {"role": "user", "content": "谢谢! And in French?\n"},
)

PROBE_CHATS = ([_QUESTION], [_SYSTEM, _QUESTION], [*_HISTORY], [_SYSTEM, *_HISTORY])


def probe_prompts(tokenizer: Tokenizer) -> Iterator[tuple[Messages, str]]:
    """The conversations that its template takes, each with its prompt."""
    for chat in PROBE_CHATS if tokenizer.chat_template else ():
        with suppress(TemplateFailure):  # some take no system message
            yield chat, render(str(tokenizer.chat_template), chat, tokenizer.named_tokens)
