"""Each encoder in MNN beside its oracle, alone and then inside a prompt."""

import json
import wave

import numpy as np
import pytest
import torch
from PIL import Image

import jaxconv
from jaxconv.targets.mnn.mutual import MARK
from jaxconv.targets.mnn.runtime import EXACT, Runtime, run_graph
from tests.support import media
from tests.support.mnn import mnn_logits
from tests.support.models import edit_json, relative_error

SEEING = [name for name in media.BUILDERS if name != "mllama"]
ANY_SIZE = ("qwen2_vl", "qwen2_5_vl", "qwen_omni")


def tiles_of(picture, size):
    return picture.unfold(2, size, size).unfold(3, size, size)[0].flatten(1, 2).transpose(0, 1)


def exact_runtime(folder, tmp_path):
    """The runtime reads its encoders' settings from the file alone."""
    for file in folder.iterdir():
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "config.json").unlink()
    (tmp_path / "config.json").write_text((folder / "config.json").read_text())
    edit_json(tmp_path / "config.json", mllm=EXACT | {"thread_num": 1})
    return Runtime(tmp_path, EXACT)


def write_picture(path, height, width, settings):
    """Gives it as the model is to see it."""
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(path)
    prepared = (pixels - np.array(settings["image_mean"])) * settings["image_norm"]
    return torch.tensor(prepared).float().permute(2, 0, 1)[None]


@pytest.mark.parametrize("across", [1, 3])
@pytest.mark.parametrize("name", SEEING)
def test_encoder_agrees_with_its_oracle(source_of, in_floats, name, across):
    source = source_of(name)
    picture = torch.randn(1, 3, source.size * min(across, 2), source.size * across)
    given = picture if name in ANY_SIZE else tiles_of(picture, source.size)
    if name in ANY_SIZE:
        rows, places, _ = media.qwen_patches(picture)
        mask = torch.zeros(1, len(rows), len(rows))
        inputs = {"patches": rows, "position_ids": places, "attention_mask": mask}
    else:
        inputs = (
            {"pixel_values": given} if name in ("idefics3", "smolvlm") else {"picture": picture}
        )
    arrays = {key: values.numpy() for key, values in inputs.items()}
    actual = run_graph(in_floats(name) / "visual.mnn", arrays, ["image_embeds"])[0]
    actual, expected = (
        x.reshape(-1, x.shape[-1]) for x in (actual, source.features(given).numpy())
    )
    if name == "gemma3":
        actual = (actual - MARK * (np.arange(128) == 0)) * 128**0.5
    assert relative_error(actual, expected) < 2e-3


@pytest.mark.parametrize("name", SEEING)
def test_prompt_with_a_picture_gives_the_oracles_logits(source_of, in_floats, tmp_path, name):
    source, folder = source_of(name), in_floats(name)
    settings = json.loads((folder / "llm_config.json").read_text())
    height, width = source.size, source.size * (3 if name in ANY_SIZE else 1)
    picture = write_picture(tmp_path / "a.png", height, width, settings)
    runtime = exact_runtime(folder, tmp_path)
    tag = f"<img><hw>{height},{width}</hw>{tmp_path / 'a.png'}</img>"
    ids = torch.tensor([runtime.encode(f"The cat {tag} and {tag} the dog")])
    actual, filled = runtime.logits(ids[0].tolist()), ids == settings["image_pad"]

    if name in ANY_SIZE:
        rows, _, grid = media.qwen_patches(picture)
        given = {"pixel_values": rows.repeat(2, 1), "image_grid_thw": grid.repeat(2, 1)}
        given |= {"mm_token_type_ids": filled.int(), "attention_mask": torch.ones_like(ids)}
        expected = source.language(ids, **given).logits
    elif name == "gemma3":
        pictures = picture.repeat(2, 1, 1, 1)
        expected = source.language(ids, pixel_values=pictures, token_type_ids=filled.int()).logits
    else:
        rows = source.language.get_input_embeddings()(ids.clamp(0))
        rows[filled] = source.features(picture)[0].repeat(2, 1)
        expected = source.language(inputs_embeds=rows).logits
    assert relative_error(actual, expected[0].numpy()) < 2e-3


@pytest.mark.parametrize("name", SEEING)
def test_text_alone_is_unchanged_by_the_encoders(source_of, in_floats, name):
    assert relative_error(mnn_logits(in_floats(name)), source_of(name).logits()) < 2e-3


@pytest.mark.parametrize(
    "name", ["smolvlm", "gemma3", "qwen_omni", "fastvlm", "deepseek_vl hybrid"]
)
def test_default_output_verifies_and_chats(source_of, tmp_path, name):
    result = jaxconv.convert(source_of(name).folder, tmp_path / "out")
    schemes = {t.scheme.partition(",")[0] for t in result.tensors if t.file == "visual.mnn.weight"}
    assert schemes - {"float16", "float32"} == {"8-bit"}
    listed = {(t.name, t.size) for t in jaxconv.inspect(result.output).tensors}
    assert listed == {(t.name, t.size) for t in result.tensors}
    verification = jaxconv.verify(result.output)
    assert verification.passed, verification
    assert "visual.mnn by" in verification.conversion.detail
    Image.new("P", (50, 20)).save(tmp_path / "ä.gif")
    replies = (
        jaxconv.chat(result.output, "the cat", image=image, greedy=True, max_tokens=12)
        for image in (None, tmp_path / "ä.gif")
    )
    assert len(set(replies)) == 2


@pytest.mark.parametrize("frames", [37, 200, 431])
def test_audio_encoder_agrees_with_its_oracle(source_of, in_floats, frames):
    features, tower = torch.randn(128, frames), source_of("qwen_omni").language.model.audio_tower
    expected = tower(features, torch.tensor([frames])).pooler_output.numpy()
    mask = np.zeros((1, *[-(-frames // 2)] * 2), np.float32)
    inputs = {"input_features": features[None].numpy(), "attention_mask": mask}
    actual = run_graph(in_floats("qwen_omni") / "audio.mnn", inputs, ["audio_embeds"])[0]
    assert relative_error(actual[0], expected) < 2e-3


def test_prompt_with_a_sound(in_floats, tmp_path):
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((9000 * np.sin(np.arange(40000) / 5)).astype("<i2").tobytes())
    ids = Runtime(in_floats("qwen_omni")).encode(f"the<audio>{path}</audio>")
    assert ids[-64:] == [media.SOUND_START, *[media.SOUND] * 62, media.SOUND_END]
    heard, unheard = (
        jaxconv.chat(in_floats("qwen_omni"), "the cat", audio=audio, greedy=True, max_tokens=12)
        for audio in (path, None)
    )
    assert heard != unheard
