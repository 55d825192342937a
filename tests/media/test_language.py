"""The language model of each family by itself, and what is refused without `text_only`."""

import json
import shutil

import pytest
import torch

import jaxconv
from tests.support import media
from tests.support.adapters import Tuned
from tests.support.mnn import mnn_logits
from tests.support.models import TOKENS, edit_json, edit_tensors, read_tensors, relative_error
from tests.support.program import run_jaxconv


@pytest.fixture
def copy_of(source_of, tmp_path):
    return lambda name: shutil.copytree(source_of(name).folder, tmp_path / "source")


@pytest.mark.parametrize("name", media.BUILDERS)
def test_text_only(source_of, out, name):
    source = source_of(name)
    jaxconv.convert(source.folder, out, bits=16, text_only=True)
    assert (
        not list(out.glob("visual*")) and "is_visual" not in (out / "llm_config.json").read_text()
    )
    assert relative_error(mnn_logits(out), source.logits()) < 2e-3


@pytest.mark.parametrize(
    ("name", "to"), [("qwen2_5_vl", "gguf"), ("gemma3", "gguf"), ("mllama", "onnx")]
)
def test_other_formats_take_the_language_model_when_told_to(source_of, out, name, to):
    with pytest.raises(jaxconv.JaxconvError, match="--text-only converts the language model"):
        jaxconv.convert(source_of(name).folder, out, to=to)
    jaxconv.convert(source_of(name).folder, out, to=to, bits=16, text_only=True)
    assert (result := jaxconv.verify(out)).conversion.passed, result


def test_tensorrt_llm_gets_the_language_model_as_if_it_were_alone(source_of, tmp_path, out):
    source = source_of("fastvlm")
    media.save(source.language, tmp_path / "alone")
    jaxconv.convert(tmp_path / "alone", tmp_path / "expected", to="trtllm")
    jaxconv.convert(source.folder, out, to="trtllm", text_only=True)
    for name in ("config.json", "rank0.safetensors"):
        assert (out / name).read_bytes() == (tmp_path / "expected" / name).read_bytes()


def test_a_block_that_an_encoder_cannot_have_is_reported(source_of, out):
    notes = jaxconv.convert(source_of("smolvlm").folder, out, dry_run=True).notes
    assert "rows of 96 have blocks of 32: 64 does not divide them" in notes


def test_the_makers_form_of_a_qwen_config_and_any_form_of_names(source_of, copy_of):
    folder = copy_of("qwen2_vl")
    text = json.loads((folder / "config.json").read_text())["text_config"]
    text = {k: v for k, v in text.items() if k not in ("model_type", "rope_parameters")}
    rope = {"rope_theta": 1e4, "rope_scaling": {"type": "mrope", "mrope_section": [4, 6, 6]}}
    edit_json(folder / "config.json", ["text_config"], **text | rope)
    state = source_of("qwen2_vl").language.state_dict()
    assert state.keys() != read_tensors(folder).keys()
    edit_tensors(folder, dict.fromkeys(read_tensors(folder)) | state)
    logits = jaxconv.load(folder).logits([TOKENS])[0]
    assert relative_error(logits, source_of("qwen2_vl").logits()) < 1e-4
    assert jaxconv.convert(folder, folder.parent / "out", dry_run=True).tensors


def test_an_adapter_on_both_parts_is_merged(source_of, tmp_path, out):
    source = source_of("smolvlm")
    tuned = Tuned.build(source.language, tmp_path / "lora", target_modules=["q_proj", "proj"])
    jaxconv.convert(source.folder, out, lora=tuned.folder, bits=16, visual_bits=16)
    assert relative_error(mnn_logits(out), tuned.logits()) < 2e-3
    name = "vision_model.encoder.layers.1.self_attn.q_proj"
    info = next(t for t in jaxconv.inspect(out).tensors if t.name == name)
    stored = (out / info.file).read_bytes()[info.offset :][: 2 * 64 * 64]
    expected = tuned.merged().model.get_submodule(name).weight.detach().ravel()
    assert torch.allclose(
        torch.frombuffer(bytearray(stored), dtype=torch.half).float(), expected, atol=1e-3
    )
    with pytest.raises(jaxconv.JaxconvError, match="split adapter without"):
        jaxconv.convert(source.folder, tmp_path / "split", lora=tuned.folder, lora_split=True)


def test_calibration_and_compare_work_on_the_language_model(source_of, out, little_text):
    folder = source_of("qwen2_vl").folder
    jaxconv.convert(folder, out, method="search")
    assert (result := jaxconv.verify(out)).passed, result
    assert jaxconv.compare(folder, ["8"]).schemes[0].command.endswith("--text-only")


def test_requantizing_keeps_the_encoders(in_floats, out):
    jaxconv.convert(folder := in_floats("qwen_omni"), out, bits=8)
    for name in ("visual.mnn", "visual.mnn.weight", "audio.mnn", "audio.mnn.weight"):
        assert (out / name).read_bytes() == (folder / name).read_bytes()
    with pytest.raises(jaxconv.JaxconvError, match="drop `visual_bits`"):
        jaxconv.convert(folder, out, visual_bits=4, force=True)


def test_llmexport_spellings(source_of, out):
    flags = ["--visual_quant_bit", 4, "--visual_quant_block", 32, "--visual_sym"]
    where = ["--path", source_of("smolvlm").folder, "--dst_path", out]
    assert run_jaxconv("llmexport", "--export", "mnn", *where, *flags).returncode == 0
    schemes = {t.name: t.scheme for t in jaxconv.inspect(out).tensors}
    assert schemes["vision_model.encoder.layers.0.mlp.fc1"].startswith("4-bit, block 32, symmetric")


@pytest.mark.parametrize(
    ("name", "config", "tensors", "message"),
    [
        ("mllama", {}, {}, "cross-attention"),
        ("smolvlm", {}, {"model.connector.extra.weight": torch.ones(2, 2)}, "has no place"),
        ("smolvlm", {}, {"model.vision_model.post_layernorm.bias": None}, "is missing"),
        ("smolvlm", {"scale_factor": 3}, {}, "do not divide"),
        ("smolvlm", {"scale_factor": 4}, {}, "has shape"),
        ("qwen2_vl", {"vision_config": {"patch_size": 16}}, {}, "patch_size` = 16 can only be 14"),
        ("qwen2_vl", {"vision_config": {"rope_parameters": {"factor": 2}}}, {}, "not implemented"),
        ("fastvlm", {"mm_vision_tower": "openai/clip"}, {}, "is not FastVLM's"),
    ],
)
def test_a_part_that_cannot_be_converted_is_an_error(copy_of, out, name, config, tensors, message):
    edit_json((folder := copy_of(name)) / "config.json", **config)
    edit_tensors(folder, tensors)
    with pytest.raises(jaxconv.JaxconvError, match=f"{message}.*--text-only"):
        jaxconv.convert(folder, out)
    assert jaxconv.convert(folder, out, text_only=True, dry_run=True).tensors


def test_encoder_options_need_an_encoder(llama, out):
    with pytest.raises(jaxconv.JaxconvError, match="`visual_bits` is for encoders"):
        jaxconv.convert(llama.folder, out, visual_bits=4)


def test_gemmas_image_token_may_lie_past_a_text_models_rows(source, out):
    media.write_tokenizer(source, "<image_soft_token>")
    assert jaxconv.convert(source, out, dry_run=True).tensors
    media.write_tokenizer(source, "<other>")
    with pytest.raises(jaxconv.JaxconvError, match="only 512 rows"):
        jaxconv.convert(source, out)
