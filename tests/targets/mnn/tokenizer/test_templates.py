"""Chat templates in the real runtime, against transformers."""

import pytest
from tokenizers import AddedToken, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from jaxconv.errors import JaxconvError
from jaxconv.families import chat_formats
from jaxconv.sources.tokenizer.probes import PROBE_CHATS
from jaxconv.sources.tokenizer.reference import Reference
from tests.support.tokenizers import (
    CHATML,
    MnnTokenizer,
    llama2_normalizer,
    save,
    sentencepiece_style,
    write_byte_level,
    write_settings,
)


def each(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


# Each is something that the runtime's Jinja gets wrong when given it directly.
CONSTRUCTS = {
    "remainder": each("{{ 'Q' if loop.index0 % 2 == 0 else 'A' }}{{ loop.index is even }}"),
    "missing item": each("{% if m['tool_calls'] is defined %}call{% endif %}{{ m['content'] }}"),
    "missing index": "{{ messages[2] is defined }}{{ messages[-2] is undefined }}",
    "tools is none": "{% if tools is not none %}tools{% endif %}{{ documents }}",
    "capital literals": "{% set a = True %}{{ a }}{{ None }}{{ [1, 'b'] }}{{ False or 3 }}",
    "or gives a value": each("{{ m.name or m.role }}{{ m.role and m.content }}"),
    "get": each("{{ m.get('name', 'nobody') }}{{ m.get('role') }}{{ m.get('x') is none }}"),
    "default": "{{ style | default('plain') }}{{ '' | default('x', true) }}{{ no | length }}",
    "select": "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content')"
    " | map('trim') | join(' / ') }}{{ messages | rejectattr('role', 'in', ['user']) | list"
    " | length }}",
    "ends": "{{ (messages | last).content }}{{ (messages | reverse | first)['role'] }}",
    "equal mappings": each("{% if m == messages[-1] %}last {% endif %}{{ m != messages[0] }}"),
    "if without else": each("{{ '!' if loop.last }}{{ m.role | title }}"),
    "loop controls": each(
        "{% if m.role == 'system' %}{% continue %}{% elif m.role == 'assistant' %}{% break %}"
        "{% endif %}{{ m.content }}"
    ),
    "neighbours": each(
        "{{ loop.revindex }}{% if loop.previtem %}{{ loop.previtem.role }}{% endif %}"
        "{{ loop.nextitem is defined }}"
    ),
    "filtered loop": "{% for m in messages if m.role == 'system' %}{{ loop.length }}"
    "{% else %}none{% endfor %}",
    "items": "{% for k, v in messages[0].items() %}{{ k }}={{ v }};{% endfor %}"
    "{{ ','.join(messages[0].values()) }}{{ none_such is mapping }}",
    "set block": "{% set head %}<{{ messages[0].role }}>{% endset %}{{ head | upper }}",
    "macro defaults": "{% macro say(text, end='.') %}{{ text ~ end }}{% endmacro %}"
    + each("{% set end = '?' %}{{ say(m.role) }}{{ say(m.role, end='!') }}"),
    "strings": each(
        "{{ (m.content + ' x').split(' ', 1)[-1].rstrip('x') }}"
        "{{ m.content.startswith(('What', 'It')) }}{{ m.content | replace('2', 'two') }}"
    ),
    "unpacking": "{% set a, b = 'x y'.split(' ') %}{{ b ~ a ~ missing ~ 1 }}",
    "precedence": "{{ 'a' + messages[0].role is string | string }}{{ 1 < messages | length < 4 }}",
    "whitespace": "a  {% if true %}\n  b {# c #}\n  {# d #}\n{%+ endif %}"
    " '\\ \u00e9{{ '\\u00e9' }}\n",
    "generation": each("{% generation %}{{ m.content }}{% endgeneration %}"),
    "namespace": "{% set ns = namespace(last=-1) %}{% for m in messages[::-1] %}"
    "{% if ns.last < 0 and m.role == 'user' %}{% set ns.last = loop.index0 %}{% endif %}"
    "{% endfor %}{{ ns.last }}",
    "other tokens": "{{ pad_token }}{{ eos_token }}{{ strftime_now('%Y') | length }}",
}

ALTERNATING = (
    "{% for m in messages %}{% if (m['role'] == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('Roles must alternate') }}{% elif m['role'] == 'user' %}"
    "{{ OPENING + m['content'].strip() + ' [/INST]' }}"
    "{% else %}{{ ' ' + m['content'] + eos_token }}{% endif %}{% endfor %}"
)
BOS_EACH_TURN = ALTERNATING.replace("OPENING", "bos_token + '[INST] '")
BOS_FIRST = "{{ bos_token }}" + ALTERNATING.replace("OPENING", "'[INST] '")
NO_BOS = ALTERNATING.replace("OPENING", "'[INST] '")


def with_template(folder, template):
    write_byte_level(folder)
    write_settings(
        folder, chat_template=template, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    return MnnTokenizer(folder)


@pytest.mark.parametrize("name", CONSTRUCTS)
def test_constructs_render_as_in_transformers(name, tmp_path):
    runtime = with_template(tmp_path, CONSTRUCTS[name])
    oracle = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for messages in PROBE_CHATS:
        expected = oracle.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        assert runtime.prompt(messages) == expected
    assert runtime.file.notes == ()


@pytest.mark.parametrize("template", [BOS_EACH_TURN, BOS_FIRST, NO_BOS], ids=range(3))
@pytest.mark.parametrize("scheme", ["always", "first"])
def test_bos_appears_as_often_as_in_transformers(template, scheme, tmp_path):
    if scheme == "first":
        library = sentencepiece_style(pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False))
    else:
        library = sentencepiece_style(normalizer=llama2_normalizer())
    save(library, tmp_path, bos="<s>", eos_token="</s>", chat_template=template)
    runtime, reference = MnnTokenizer(tmp_path), Reference(tmp_path, {})
    oracle = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for messages in PROBE_CHATS[::2]:
        ids = oracle.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert runtime.chat_ids(messages) == reference.chat_ids(messages) == ids
        prompt = oracle.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        assert reference.chat_prompt(messages) == prompt
        assert runtime.prompt(messages).removeprefix("<s>") == prompt.removeprefix("<s>")
    assert reference.chat_ids(PROBE_CHATS[1]) is None
    has_bos = template != NO_BOS
    expected = oracle.encode("The end", add_special_tokens=has_bos)
    assert runtime.encode("The end") == reference.encode("The end") == expected
    assert any("without <s>" in note for note in runtime.file.notes) != has_bos


@pytest.mark.parametrize("flag", ["normalized", "rstrip"])
def test_a_bos_that_changes_the_text_after_it(flag, tmp_path):
    library = sentencepiece_style(normalizer=llama2_normalizer())
    library.add_tokens([AddedToken("<s>", **{"special": True, "normalized": False, flag: True})])
    save(library, tmp_path, bos="<s>", chat_template="<s> " + each("{{ m.content }}"))
    runtime, reference = MnnTokenizer(tmp_path), Reference(tmp_path, {})
    expected = library.encode("<s> Hi", add_special_tokens=False).ids
    assert runtime.chat_ids("Hi") == expected
    assert reference.chat_ids([{"role": "user", "content": "Hi"}]) == expected
    assert runtime.encode("Hi") == reference.encode("Hi")


def test_smollm2_chat(hub_tokenizer):
    folder = hub_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    runtime, oracle = MnnTokenizer(folder), PreTrainedTokenizerFast.from_pretrained(folder)
    for messages in PROBE_CHATS:
        ids = oracle.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert runtime.chat_ids(messages) == ids


def test_an_app_can_still_set_variables(tmp_path):
    runtime = with_template(tmp_path, "{{ enable_thinking is false }} {{ tools[0].name if tools }}")
    assert runtime.prompt(PROBE_CHATS[0]) == "False "
    runtime.configure({"jinja": {"context": {"enable_thinking": False, "tools": [{"name": "f"}]}}})
    assert runtime.prompt(PROBE_CHATS[0]) == "True f"


def test_a_template_that_reads_only_parts(tmp_path):
    template = each("{{ m.content[0].type }}:{% for p in m.content %}{{ p.text }}{% endfor %}")
    runtime = with_template(tmp_path, template)
    question = [{"role": "user", "content": "Hi"}]
    assert runtime.prompt(question) == Reference(tmp_path, {}).chat_prompt(question) == "text:Hi"


def test_phi_format(tmp_path):
    write_byte_level(tmp_path)
    write_settings(tmp_path)
    runtime = MnnTokenizer(tmp_path, chat=chat_formats.PHI)
    assert runtime.prompt("Why?") == "Instruct: Why?\nOutput:"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{{ m.content | wordwrap(9) }}", "the filter wordwrap"),
        ("{{ m.content[:4] }}", "a slice of a string"),
        ("{{ m.content[0] }}", "an index into a string"),
        ("{{ '-' * loop.index }}", r"the operator \*"),
        ("{{ m.content.split() }}", "arguments of the method split"),
        ("{{ m.content | length }}", "differently"),
        ("{{ raise_exception('No chat') }}", "No chat"),
        ("{% if %}", "not valid Jinja"),
        ("{{ m.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(m) }}", "unsafe"),
    ],
)
def test_a_template_that_would_go_wrong_is_refused(body, cause, tmp_path):
    with pytest.raises(JaxconvError, match=cause):
        with_template(tmp_path, each(body))


def test_a_gap_that_only_tools_reach_is_noted(tmp_path):
    runtime = with_template(tmp_path, "{% if tools %}{{ tools | sort }}{% endif %}" + CHATML)
    assert runtime.prompt("Hi") == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert "the filter sort" in runtime.file.notes[0]
