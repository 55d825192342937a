"""What holds for every format: options, safe replacement, `verify` and `chat`."""

import os
import signal
import struct

import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv.cli.app import run
from tests.support.gguf_files import require_llama_cpp, write_gguf
from tests.support.models import Tiny, edit_json
from tests.support.program import contents, run_jaxconv


@pytest.fixture(scope="module")
def neox(tmp_path_factory):
    return Tiny.build("gpt_neox", tmp_path_factory.mktemp("neox"), intermediate_size=512)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"type": "q4_0"}, "`type` does not apply to mnn; it is for --to gguf"),
        ({"to": "gguf", "block": 64}, "`block` does not apply to gguf"),
        ({"to": "gguf", "bits": 3}, "not 3"),
        ({"to": "gguf", "type": "q4_0", "bits": 4}, "drop `bits`"),
        ({"to": "gguf", "type": "q4_0", "method": "hqq"}, "hqq moves"),
        ({"to": "gguf", "type": "iq2_xs"}, "must be one of"),
        ({"to": "onnx", "bits": 5}, "not 5"),
        ({"to": "onnx", "block": 48}, "not 48"),
        ({"to": "onnx", "method": "hqq"}, "whole zero points"),
        ({"to": "ggmf"}, "only GPT-NeoX"),
        ({"to": "trtllm", "bits": 4, "block": 128}, "one symmetric scale"),
        ({"to": "tflite"}, "must be one of mnn, gguf"),
    ],
    ids=str,
)
def test_what_a_format_cannot_hold_is_refused_before_writing(llama, out, options, cause):
    with pytest.raises(JaxconvError, match=cause):
        jaxconv.convert(llama.folder, out, **options)
    assert not os.listdir(out.parent)


@pytest.mark.parametrize("to", ["gguf", "ggmf"])
def test_a_file_is_replaced_only_by_force_and_only_when_whole(neox, tmp_path, out, to):
    assert jaxconv.convert(neox.folder, out, to=to, bits=32).load == out
    before = contents(tmp_path)
    with pytest.raises(JaxconvError, match="--force"):
        jaxconv.convert(neox.folder, out, to=to)
    dying = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9)"
    killed = run_jaxconv("convert", neox.folder, "-o", out, "--to", to, "--force", before=dying)
    assert killed.returncode == -signal.SIGKILL and out.read_bytes() == before["out"]
    result = jaxconv.convert(neox.folder, out, to=to, bits=16, force=True)
    assert os.listdir(tmp_path) == ["out"] and result.size == out.stat().st_size < len(
        before["out"]
    )
    assert jaxconv.inspect(out).manifest["recipe"] == {"bits": 16}
    os.truncate(out, result.size - 100)
    with pytest.raises(JaxconvError, match="cut off"):
        jaxconv.inspect(out)


def test_files_that_are_not_ours_are_never_replaced(llama, tmp_path):
    (tmp_path / "text").write_text("mine")
    write_gguf(llama.folder, tmp_path / "theirs")
    jaxconv.convert(llama.folder, tmp_path / "ours", to="gguf")
    before = contents(tmp_path)
    for source, name, cause in [
        (llama.folder, "text", "never replaced"),
        (llama.folder, "theirs", "never replaced"),
        (tmp_path / "ours", "ours", "is the source"),
        (llama.folder, ".", "is a folder"),
    ]:
        with pytest.raises(JaxconvError, match=cause):
            jaxconv.convert(source, tmp_path / name, to="gguf", force=True)
    assert contents(tmp_path) == before


def patch(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new))


def swap_layers(out):
    first, second = (t for t in jaxconv.inspect(out).tensors if "up" in t.name)
    path = out / first.file if out.is_dir() else out
    data = bytearray(path.read_bytes())
    a, b = (slice(t.offset, t.offset + t.size) for t in (first, second))
    data[a], data[b] = data[b], data[a]
    path.write_bytes(data)


def change_epsilon(out):
    numbers = (struct.pack("<f", value) for value in (1e-6, 0.1))
    patch(out / "model.onnx" if out.is_dir() else out, *numbers)


def change_the_template(out):
    patch(out / "tokenizer_config.json" if out.is_dir() else out, b">assistant", b">Assistant")


@pytest.mark.parametrize("to", ["gguf", "onnx"])
def test_verify_passes_a_sound_output_and_finds_damage(source, out, to):
    require_llama_cpp()
    edit_json(source / "generation_config.json", eos_token_id=[2, 9])
    for damage, check, detail in [
        (None, "tokenization", "4 chat prompts and 2 stop tokens match"),
        (swap_layers, "conversion", "layers.0.mlp.up_proj are not the source's"),
        (change_epsilon, "conversion", "epsilon" if to == "gguf" else "in float32 (over"),
        (change_the_template, "tokenization", "a chat prompt is"),
    ]:
        load = jaxconv.convert(source, out, to=to, force=True).load
        if damage:
            damage(out)
        result = jaxconv.verify(load)
        assert result.passed == (damage is None), result
        assert detail in getattr(result, check).detail


@pytest.mark.parametrize("to", ["gguf", "onnx"])
def test_smollm2_answers(hub, out, to, capfd):
    require_llama_cpp()
    jaxconv.convert(hub("HuggingFaceTB/SmolLM2-135M-Instruct"), out, to=to, bits=8)
    arguments = ["--greedy", "--max-tokens", "12", "--prompt", "What is the capital of France?"]
    assert run(["chat", str(out), *arguments]) == 0
    assert capfd.readouterr().out == "The capital of France is Paris.\n"


def test_llmexport_writes_onnx(llama, out):
    arguments = ["--export", "onnx", "--quant_bit", "8", "--embed_bit", "4", "--dst_path", str(out)]
    assert run(["llmexport", "--path", str(llama.folder), *arguments]) == 0
    assert jaxconv.inspect(out).format == "onnx"
    assert {t.scheme[:5] for t in jaxconv.inspect(out).tensors if t.shape[1:]} == {"8-bit"}
