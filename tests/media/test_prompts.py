"""What reaches an encoder, and what reaches the language model around it."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

import jaxconv
from jaxconv.targets.mnn.attachments import Attachments
from jaxconv.targets.mnn.runtime import EXACT, Runtime, run_graph
from tests.support import media
from tests.support.mnn import low_memory_error
from tests.support.models import edit_json, relative_error
from tests.support.program import run_jaxconv


@pytest.fixture
def picture(tmp_path):
    Image.new("RGB", (90, 30), "red").save(tmp_path / "a.png")
    return tmp_path / "a.png"


def settings_of(folder):
    return json.loads((folder / "llm_config.json").read_text())


def prepared(folder, file):
    attachments = Attachments(settings_of(folder))
    tag = attachments.expand(attachments.placeholders([file], []))
    with Image.open(tag.partition("</hw>")[2].partition("</img>")[0]) as copy:
        return np.asarray(copy)


def test_smolvlm_cuts_a_large_picture_into_labelled_tiles(in_floats, picture):
    ids = Runtime(in_floats("smolvlm")).encode(f"<img><hw>32,64</hw>{picture}</img>")
    around, tile, line = 513, [512] * 16, Runtime(in_floats("smolvlm")).encode("\n")
    assert ids == [around, 516, *tile, around, 517, *tile, *line, *line, around, 515, *tile, around]


def test_a_label_that_is_no_token_comes_from_the_encoder(tmp_path, out):
    source = media.idefics(tmp_path / "source", labels=())
    jaxconv.convert(source.folder, out, visual_bits=16)
    label, pixels = Runtime(out).encode("<global-img>"), np.ones((1, 3, 32, 32), "f4")
    rows = run_graph(out / "visual.mnn", {"picture": pixels}, ["image_embeds"])[0][:, 0]
    expected = source.language.get_input_embeddings().weight[label].numpy()
    assert len(rows) == len(label) + 16 and relative_error(rows[: len(label)], expected) < 1e-6


def test_the_first_token_is_not_repeated_after_a_picture(source_of, tmp_path, out, picture):
    folder = shutil.copytree(source_of("gemma3").folder, tmp_path / "source")
    first = json.loads((folder / "tokenizer.json").read_text())["added_tokens"][1]
    text = first["content"]
    single = [{"SpecialToken": {"id": text, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {text: {"id": text, "ids": [first["id"]], "tokens": [text]}}
    step = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": single,
        "special_tokens": special,
    }
    edit_json(folder / "tokenizer.json", post_processor=step)
    (folder / "chat_template.jinja").write_text(text + media.TEMPLATE)
    runtime = Runtime(jaxconv.convert(folder, out).output)
    ids = runtime.encode(runtime.prompt([{"role": "user", "content": f"<img>{picture}</img> the"}]))
    assert ids[0] == first["id"] and ids.count(first["id"]) == 1
    assert jaxconv.verify(out).tokenization.passed


def test_the_processors_colours_are_used(source_of, tmp_path, out):
    folder = shutil.copytree(source_of("smolvlm").folder, tmp_path / "source")
    colours = {"image_mean": [0, 0.2, 0.4], "image_std": [1, 0.5, 0.25]}
    (folder / "preprocessor_config.json").write_text(json.dumps(colours))
    settings = settings_of(jaxconv.convert(folder, out).output)
    assert settings["image_mean"] == pytest.approx([0, 51, 102])
    assert settings["image_norm"] == pytest.approx([1 / 255, 2 / 255, 4 / 255])
    for change, factor in (({"rescale_factor": 0.01}, 0.01), ({"do_rescale": False}, 1)):
        (folder / "preprocessor_config.json").write_text(json.dumps(colours | change))
        settings = settings_of(jaxconv.convert(folder, out, force=True).output)
        assert settings["image_mean"] == pytest.approx([0, 0.2 / factor, 0.4 / factor])
        assert settings["image_norm"] == pytest.approx([factor, 2 * factor, 4 * factor])


def test_pictures_are_turned_upright_made_opaque_and_fitted(in_floats, tmp_path):
    photo, exif = Image.new("RGBA", (300, 100), (0, 0, 0, 0)), Image.Exif()
    exif[0x0112] = 6
    photo.save(file := tmp_path / "a.png", exif=exif)
    kept, padded = (prepared(in_floats(name), file) for name in ("qwen2_vl", "fastvlm"))
    assert kept.shape == (784, 252, 3) and (kept == 255).all()
    assert padded.shape == (48, 48, 3) and padded[0, [0, 24, 47], 0].tolist() == [0, 255, 0]


def test_tags_in_a_users_text_stay_text(in_floats, picture, monkeypatch):
    def generate(self, tokens, limit):
        seen.append(tokens.count(media.FILLER))
        return iter(self.encode("<img") + self.encode(f">{picture}</img>"))

    seen = []
    monkeypatch.setattr(Runtime, "generate", generate)
    conversation = jaxconv.Conversation(in_floats("smolvlm"))
    for image in (None, picture, None):
        assert "".join(conversation.stream(f"<img>{picture}</img><img>0</img>", image=image))
    assert seen == [0, 16, 16]


def test_what_chat_refuses(in_floats, llama, picture, out):
    seeing, blind = in_floats("smolvlm"), jaxconv.convert(llama.folder, out).output
    for folder, prompt, given, message in [
        (blind, "the", {"image": picture}, "no encoder for"),
        (seeing, "the", {"audio": picture}, "no encoder for"),
        (seeing, "the", {"image": out / "config.json"}, "cannot be read as a picture"),
        (seeing, "the", {"image": out / "absent.png"}, "absent.png"),
        (seeing, "the <image>", {"image": picture}, "would take '<image>'"),
        (in_floats("qwen_omni"), "the", {"audio": picture}, "not a WAV file"),
    ]:
        with pytest.raises(jaxconv.JaxconvError, match=message):
            jaxconv.chat(folder, prompt, **given)


@pytest.mark.parametrize("fault", ["weight", "table", "setting"])
def test_verify_finds_a_damaged_encoder(in_floats, out, fault):
    shutil.copytree(in_floats("smolvlm"), out)
    if fault == "setting":
        edit_json(out / "llm_config.json", image_mean=[0, 0, 0])
    else:
        end = "fc1" if fault == "weight" else "position_embedding.weight"
        info = next(t for t in jaxconv.inspect(out).tensors if t.name.endswith(end))
        with (out / info.file).open("r+b") as file:
            file.seek(info.offset)
            file.write(bytes(2000))
    assert not jaxconv.verify(out).conversion.passed


@pytest.mark.parametrize("name", ["gemma3", "qwen2_5_vl"])
def test_graphs_for_older_runtimes(source_of, out, name, old_wheel, monkeypatch):
    jaxconv.convert(source_of(name).folder, out, runtime="3.4")
    assert (result := jaxconv.verify(out)).conversion.passed, result
    monkeypatch.setenv("PYTHONPATH", str(old_wheel))  # verify runs MNN in another process
    assert (result := jaxconv.verify(out)).conversion.passed, result


@pytest.mark.parametrize("name", ["smolvlm", "qwen2_5_vl", "fastvlm", "deepseek_vl hybrid"])
def test_default_encoders_work_under_default_settings(source_of, in_floats, out, picture, name):
    def logits(folder):
        runtime = Runtime(folder, EXACT)
        return runtime.logits(runtime.encode(f"the <img>{picture}</img> cat"))

    jaxconv.convert(source_of(name).folder, out, bits=16)
    assert relative_error(logits(out), logits(in_floats(name))) < low_memory_error(8)


def test_smolvlm_describes_pictures(hub, out, tmp_path):
    hub(name := "HuggingFaceTB/SmolVLM-256M-Instruct")
    jaxconv.convert(name, out)
    for colour, shape, sides in (("red", "circle", 99), ("blue", "triangle", 3)):
        canvas = Image.new("RGB", (600, 600), "white")
        ImageDraw.Draw(canvas).regular_polygon((300, 300, 180), sides, fill=colour)
        canvas.save(tmp_path / "a.jpg")
        asking = "What shape is in the picture?\nWhat color is it?\n"
        done = run_jaxconv("chat", out, "--image", tmp_path / "a.jpg", "--greedy", input=asking)
        first, second = done.stdout.lower().splitlines()
        assert done.stderr == "" and shape in first and colour in second
