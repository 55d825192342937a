"""Each flag gives the same bytes as the option of `convert` that it stands for."""

import json
import os
import shutil

import pytest

import jaxconv
from jaxconv.cli.app import run
from tests.support.adapters import Tuned
from tests.support.models import Tiny
from tests.support.program import contents
from tests.support.quantized import write_gptq


def export(source, out, *flags):
    arguments = ["--path", source, "--export", "mnn", "--dst_path", out, *flags]
    return run(["llmexport", *map(str, arguments)])


def assert_same(out, source, **options):
    jaxconv.convert(source, out.with_name("expected"), **options)
    ignored = {"jaxconv.json": b""}
    assert contents(out) | ignored == contents(out.with_name("expected")) | ignored


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--quant_bit 8 --quant_block 0 --sym", {"bits": 8, "block": 0, "sym": True}),
        ("--lm_quant_bit 8 --lm_quant_block 32", {"head_bits": 8, "head_block": 32}),
        ("--scale_bit 32 --seperate_embed", {"scale_bits": 32, "separate_embed": True}),
        ("--embed_bit 8", {}),
        ("--embed_bit 8 --seperate_embed", {"embed_bits": 8}),
        ("--runtime 3.4", {"runtime": "3.4"}),
    ],
)
def test_scheme_flags(llama, out, flags, options):
    assert export(llama.folder, out, *flags.split()) == 0
    assert_same(out, llama.folder, **options)


def test_embed_bit_applies_to_an_untied_model(tmp_path, out):
    tiny = Tiny.build("llama", tmp_path / "source")
    assert export(tiny.folder, out, "--embed_bit", 4) == 0
    assert_same(out, tiny.folder, embed_bits=4)


def test_quant_config(llama, tmp_path, out):
    settings = {
        "/layers.1/mlp/down_proj/Linear": {"bits": 8, "block_size": 32, "symmetric": True},
        "/lm/lm_head/Linear": {"bits": 8},
    }
    (tmp_path / "q.json").write_text(json.dumps(settings))
    assert export(llama.folder, out, "--quant_config", tmp_path / "q.json") == 0
    rule = {"match": "layers.1.mlp.down_proj", "bits": 8, "block": 32, "sym": True}
    assert_same(out, llama.folder, head_bits=8, recipe={"rule": [rule]})


def test_gptq_path_keeps_the_codes_and_quantizes_the_head(llama, source, out):
    write_gptq(source, bits=8)
    assert export(llama.folder, out, "--gptq_path", source) == 0
    assert_same(out, source, head_bits=4, head_block=64)
    assert sum("8-bit" in tensor.scheme for tensor in jaxconv.inspect(out).tensors) == 14


@pytest.mark.parametrize("split", [False, True])
def test_lora_path(llama, tmp_path, out, split):
    tuned = Tuned.build(llama.model, tmp_path / "adapter")
    assert export(llama.folder, out, "--lora_path", tuned.folder, *["--lora_split"] * split) == 0
    assert_same(out, llama.folder, lora=tuned.folder, lora_split=split)


def test_tokenizer_path(llama, source, tmp_path, out):
    (tmp_path / "tokenizer").mkdir()
    for path in source.glob("tokenizer*"):
        shutil.move(path, tmp_path / "tokenizer")
    assert export(source, out, "--tokenizer_path", tmp_path / "tokenizer") == 0
    assert_same(out, llama.folder)
    assert jaxconv.verify(out).passed


def test_test_alone_answers_and_writes_nothing(llama, tmp_path, out, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert run(["llmexport", "--path", str(llama.folder), "--test", "Hi"]) == 0
    assert not os.listdir(tmp_path)
    jaxconv.convert(llama.folder, out, bits=16)
    printed = capfd.readouterr().out
    run(["chat", str(out), "--prompt", "Hi", "--greedy"])
    assert printed == capfd.readouterr().out != "\n"


@pytest.mark.parametrize(
    "flag", ["--omni", "--smooth", "--skip_weight", "--disable_transformer_c4"]
)
def test_other_flags_are_refused_by_name(llama, out, flag, capfd):
    assert export(llama.folder, out, flag) == 2
    assert flag in capfd.readouterr().err
    assert not out.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lm_quant_bit", 9], "error: --lm_quant_bit must be one of"),
        (["--hqq", "--sym"], "drop --sym"),
        (["--lora_split"], "--lora_split needs --lora_path"),
    ],
)
def test_errors_name_the_flags_that_were_typed(llama, out, flags, message, capfd):
    assert export(llama.folder, out, *flags) == 1
    assert message in capfd.readouterr().err
