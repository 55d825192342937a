"""tokenizer.txt in the real MNN 3.4.0 wheel."""

import json
import os
import subprocess
import sys

import pytest

from jaxconv.errors import JaxconvError
from jaxconv.families import chat_formats
from jaxconv.sources.tokenizer import load_tokenizer
from jaxconv.sources.tokenizer.probes import PROBE_TEXTS
from jaxconv.sources.tokenizer.reference import Reference
from jaxconv.targets.mnn.tokenizer import encode_tokenizer
from tests.support.tokenizers import (
    CHATML,
    CHATML_TOKENS,
    QWEN_SPLIT,
    byte_level,
    llama2_normalizer,
    save,
    sentencepiece_style,
    split_then_bytes,
    stage_for_mnn,
    write_chatglm,
    write_sentencepiece,
    write_settings,
    write_tiktoken,
)

PROGRAM = """
import json, sys
import MNN, MNN.llm
config, texts, question, result = json.load(sys.stdin)
llm = MNN.llm.create(config)._c_obj
llm.load()
prompt = llm.apply_chat_template(question)
ids = llm.tokenizer_encode(prompt)
with open(result, "w") as file:
    printed = "".join(map(llm.tokenizer_decode, ids))
    json.dump([MNN.version(), list(map(llm.tokenizer_encode, texts)), ids, printed], file)
"""
ASCII_TEXTS = [text for text in PROBE_TEXTS if text.isascii()]
INSTRUCT = (
    "{{ bos_token }}{% for m in messages %}{% if loop.index0 % 2 == 0 %}"
    "{{ m.role | capitalize }}{{ ': ' + m['content'].replace('?', '!') | trim }}"
    "{% endif %}{% endfor %}"
)


def qwen2(folder):
    tokenizer = byte_level(split_then_bytes(QWEN_SPLIT))
    tokenizer.add_special_tokens(CHATML_TOKENS)
    save(tokenizer, folder, chat_template=CHATML)


def llama2_json(folder):
    tokenizer = sentencepiece_style(normalizer=llama2_normalizer())
    save(tokenizer, folder, bos="<s>", chat_template=INSTRUCT)


def llama2_model(folder):
    write_sentencepiece(folder)
    write_settings(folder, chat_template=INSTRUCT)


@pytest.mark.parametrize(
    ("write", "texts"),
    [
        (qwen2, ASCII_TEXTS),
        (write_tiktoken, ASCII_TEXTS),
        (llama2_json, PROBE_TEXTS),
        (llama2_model, PROBE_TEXTS),
    ],
)
def test_the_old_runtime_encodes_as_the_source(write, texts, old_wheel, tmp_path):
    source, result = tmp_path / "source", tmp_path / "result.json"
    write(source)
    tokenizer = load_tokenizer(source, {}, chat=chat_formats.QWEN)
    file = encode_tokenizer(tokenizer, tokenizer.size + 3, legacy=True)
    assert file.name == "tokenizer.txt"
    assert any("tokenizer.txt" in note for note in file.notes)
    job = [str(stage_for_mnn(file, tmp_path / "out")), texts, "What is it?", str(result)]
    subprocess.run(
        [sys.executable, "-c", PROGRAM],
        input=json.dumps(job).encode(),
        env=os.environ | {"PYTHONPATH": str(old_wheel)},
        check=True,
    )
    version, ids, chat_ids, printed = json.loads(result.read_text())
    reference = Reference(source, {}, chat_formats.QWEN)
    messages = [{"role": "user", "content": "What is it?"}]
    assert version == "3.4.0"
    assert ids == list(map(reference.encode, texts))
    assert chat_ids == reference.chat_ids(messages)
    assert printed.replace("<s> ", "<s>") == reference.chat_prompt(messages)


def test_unigram_is_refused(tmp_path):
    write_chatglm(tmp_path)
    with pytest.raises(JaxconvError, match=r"needs MNN 3\.5"):
        encode_tokenizer(load_tokenizer(tmp_path, {}), 1000, legacy=True)
