"""Chat formats that their makers published as Python code or prose instead of a template.

As in transformers, a template spells out the whole prompt, with the tokens that the tokenizer
would put before and after it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ChatFormat:
    template: str
    stop_tokens: tuple[str, ...] = ()
    # Tokens that the maker's code inserts by id, so that the text around them is encoded apart.
    markers: tuple[str, ...] = ()


def _turns(*, system: str, user: str, assistant: str) -> str:
    """A loop over the messages. Each argument is a Jinja expression of `text` and `round.n`."""
    return (
        "{% set round = namespace(n=0) %}"
        "{% for message in messages %}{% set text = message.content %}"
        "{% if message.role == 'system' %}{{ " + system + " }}"
        "{% elif message.role == 'user' %}{{ " + user + " }}{% set round.n = round.n + 1 %}"
        "{% else %}{{ " + assistant + " }}{% endif %}{% endfor %}"
    )


def _reply(opening: str) -> str:
    return "{% if add_generation_prompt %}{{ '" + opening + "' }}{% endif %}"


def _baichuan(user: str, assistant: str, end: str) -> ChatFormat:
    turns = _turns(
        system="text", user=f"'{user}' + text", assistant=f"'{assistant}' + text + '{end}'"
    )
    return ChatFormat(turns + _reply(assistant), markers=(user, assistant))


BAICHUAN = _baichuan("<reserved_102>", "<reserved_103>", end="</s>")
BAICHUAN2 = _baichuan("<reserved_106>", "<reserved_107>", end="")

# A first question stands alone; rounds are numbered only once there is a history.
CHATGLM = ChatFormat(
    "{% if messages | length == 1 %}{{ messages[0].content }}{% else %}"
    + _turns(
        system=r"text + '\n'",
        user=r"'[Round ' ~ round.n ~ ']\n问：' ~ text ~ '\n答：'",
        assistant=r"text + '\n'",
    )
    + "{% endif %}"
    + _reply("[gMASK]<sop>"),
    stop_tokens=("<eop>",),
    markers=("[gMASK]", "<sop>"),
)

CHATGLM2 = ChatFormat(
    "[gMASK]sop"
    + _turns(
        system=r"text + '\n\n'",
        user=r"'[Round ' ~ (round.n + 1) ~ ']\n\n问：' ~ text ~ '\n\n答：'",
        assistant=r"text + '\n\n'",
    )
)

# The space stands for the one that SentencePiece adds: the maker encodes each message apart.
CHATGLM3 = ChatFormat(
    r"[gMASK]sop{% for message in messages %}{{ '<|' + message.role + '|>\n ' + message.content }}"
    "{% endfor %}" + _reply("<|assistant|>"),
    stop_tokens=("<|user|>", "<|observation|>"),
)

DEEPSEEK_VL = ChatFormat(
    "{{ bos_token }}{% if messages[0].role != 'system' %}"
    "{{ 'You are a helpful language and vision assistant. You are able to understand the visual "
    "content that the user provides, and assist the user with a variety of tasks using natural "
    r"language.\n\n' }}{% endif %}"
    + _turns(
        system=r"text + '\n\n'",
        user=r"'User: ' + text | trim + '\n\n'",
        assistant="'Assistant: ' + text | trim + eos_token",
    )
    + _reply("Assistant:")
)

INTERNLM = ChatFormat(
    "<s>"
    + _turns(
        system=r"'<|System|>:' + text + '\n'",
        user=r"'<|User|>:' + text + '\n'",
        assistant=r"'<|Bot|>:' + text + '<eoa>\n'",
    )
    + _reply("<|Bot|>:"),
    stop_tokens=("<eoa>",),
)

PHI = ChatFormat(
    _turns(
        system=r"text + '\n'",
        user=r"'Instruct: ' + text + '\n'",
        assistant=r"'Output:' + text + '\n'",
    )
    + _reply("Output:")
)

QWEN = ChatFormat(
    "{% if messages[0].role != 'system' %}"
    r"{{ '<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n' }}{% endif %}"
    "{% for message in messages %}"
    r"{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}"
    "{% endfor %}" + _reply(r"<|im_start|>assistant\n"),
    stop_tokens=("<|im_end|>", "<|im_start|>"),
)
