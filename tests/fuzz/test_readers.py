"""Damaged files. `FUZZ_INPUTS` sets how many each case gets."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jaxconv
from tests.support import media
from tests.support.adapters import Tuned
from tests.support.models import Tiny
from tests.support.tokenizer_sources import SOURCES
from tests.support.tokenizers import CHATML, write_byte_level

INPUTS = os.environ.get("FUZZ_INPUTS", "40")
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 272}
RULE = 'match = "layers.*.mlp.down_proj"\nbits = 8\nsym = true\n'
RECIPE = 'bits = 4\nblock = 32\nmethod = "gptq"\ncalib = "a.txt"\nruntime = 3.4\n[[rule]]\n' + RULE
BATCH = (
    '[[job]]\nsource = "base"\noutput = "a"\nto = "mnn"\nforce = true\n[[job.recipe.rule]]\n' + RULE
)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    root = tmp_path_factory.mktemp("samples")
    base = Tiny.build("llama", root / "base", **SMALL)
    Tiny.build(
        "gpt_neox", root / "neox", **SMALL | {"intermediate_size": 128, "num_attention_heads": 2}
    )
    for name in ("base", "neox", "templated"):
        (root / name).mkdir(exist_ok=True)
        write_byte_level(root / name, 272)
    Tuned.build(base.model, root / "lora")
    media.idefics(root / "seeing")
    for source, name in (("base", "mnn"), ("base", "gguf"), ("base", "onnx"), ("neox", "ggmf")):
        jaxconv.convert(root / source, root / name, to=name, bits=16 if name == "ggmf" else 8)
    for name in ("qwen2", "llama2", "tokenizer.model", "tiktoken"):
        (root / name).mkdir()
        SOURCES[name](root / name)
    (root / "templated/chat_template.jinja").write_text(CHATML)
    (root / "recipe.toml").write_text(RECIPE)
    (root / "jobs.toml").write_text(BATCH + BATCH.replace('"a"', '"b"'))
    return root


@pytest.mark.parametrize(
    ("reader", "file"),
    [
        ("folder", "mnn/llm.mnn"),
        ("folder", "mnn/llm.mnn.weight"),
        ("folder", "mnn/llm_config.json"),
        ("folder", "mnn/jaxconv.json"),
        ("folder", "base/config.json"),
        ("folder", "base/model.safetensors"),
        ("folder", "seeing/config.json"),
        ("adapter", "lora/adapter_config.json"),
        ("file", "gguf"),
        ("listing", "ggmf"),
        ("listing", "onnx/model.onnx"),
        ("tokenizer", "qwen2/tokenizer.json"),
        ("tokenizer", "llama2/tokenizer.json"),
        ("tokenizer", "llama2/tokenizer_config.json"),
        ("tokenizer", "tokenizer.model/tokenizer.model"),
        ("tokenizer", "tiktoken/qwen.tiktoken"),
        ("tokenizer", "templated/chat_template.jinja"),
        ("recipe", "recipe.toml"),
        ("batch", "jobs.toml"),
    ],
)
def test_each_input_gets_a_result_or_a_clear_error(samples, tmp_path, reader, file):
    copy = shutil.copytree(samples, tmp_path / "samples")
    command = [sys.executable, "-m", "tests.fuzz.readers", reader, copy / file, INPUTS]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr[-2000:]
