"""The documentation's examples run, on tiny models under the names that they use."""

import io
import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

import jaxconv
from jaxconv.cli.app import run
from jaxconv.families import registry
from tests.support import media
from tests.support.adapters import Tuned
from tests.support.gguf_files import write_gguf
from tests.support.mnn import mnn_logits
from tests.support.models import Tiny, read_tensors, relative_error
from tests.support.published import LLAMA, QKV, fuse, publish
from tests.support.quantized import write_gptq

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    lines = re.split(r"\n| && ", "".join(blocks(page, "sh")))
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxconv ")]


def hub_model(name, llama):
    folder = Path("hub", name, "c0ffee").resolve()
    if folder.exists():
        return folder
    if "pythia" in name:
        return Tiny.build("gpt_neox", folder, intermediate_size=512).folder
    if "VLM" in name:
        return media.BUILDERS["smolvlm"](folder).folder
    write_gguf(llama.copy(folder), folder / "model-Q4_K_M.gguf")
    return folder


def provide(word, llama):
    """Makes an input that a command names."""
    if Path(name := word.rpartition("=")[2]).exists():
        return
    if name in ("SOURCE", "BASE", "./model"):
        llama.copy(name)
    elif name in ("MNN_FOLDER", "PATH"):
        jaxconv.convert(llama.folder, name, bits=8)
    elif name.endswith("ADAPTER"):
        Tuned.build(llama.model, Path(name))
    elif name.startswith("./") and "GPTQ" in name:
        write_gptq(llama.copy(Path(name)), bits=8)
    elif name == "model-Q4_K_M.gguf":
        write_gguf(llama.folder, Path(name))
    elif name.endswith(".jpg"):
        Image.new("RGB", (60, 40), "red").save(name)
    elif name == "jobs.toml":
        Path(name).write_text(*blocks("docs/batch.md", "toml"))
        provide("SOURCE", llama)


@pytest.fixture
def newcomer(llama, tmp_path, monkeypatch, little_text):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    monkeypatch.setattr("jaxconv.sources.hub.snapshot", lambda name, *_: hub_model(name, llama))


@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
def test_commands_run(page, llama, newcomer):
    for words in commands(page):
        for word in words:
            provide(word, llama)
        if "-o" in words and (output := words[words.index("-o") + 1]) != words[1]:
            shutil.rmtree(output, ignore_errors=True)  # several examples use one name
        assert run(words + ["--max-tokens", "4"] * (words[0] == "chat")) == 0, words


def test_every_command_is_in_a_block_that_runs():
    for page in PAGES:
        assert not re.findall(r"```(?!sh)\w*\n(?:\$ )?jaxconv ", page.read_text()), page.name


def test_the_readmes_python_runs(newcomer, capsys):
    exec(*blocks("README.md", "python"), {})
    assert capsys.readouterr().out.startswith("smol8/config.json 8.")


def test_the_recipe_applies(llama, newcomer):
    Path("recipe.toml").write_text(*blocks("docs/schemes.md", "toml"))
    tensors = jaxconv.convert(llama.folder, "new", recipe="recipe.toml", dry_run=True).tensors
    assert {t.scheme[:7] for t in tensors if "down" in t.name} == {"float16", "8-bit, "}


def test_links_lead_to_a_page_and_its_heading():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (file or page.name)).read_text())
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in ("", *anchors), (page.name, file, anchor)


def test_the_python_page_runs(llama, out):
    names = {"SOURCE": llama.folder, "OUT": out}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["tokens"].shape == (2, 8)


def test_the_documented_family_converts(tmp_path, out, monkeypatch):
    (code,), names = blocks("docs/families.md", "python"), {}
    exec(code, names)
    assert len(code.splitlines()) < 20
    monkeypatch.setitem(registry.FAMILIES, "relative", names["RELATIVE"])
    rope = {"rope_type": "default", "rope_theta": 1e6}
    tiny = Tiny.build("qwen2", tmp_path / "source", rope_parameters=rope, rms_norm_eps=0.01)
    tensors = read_tensors(tiny.folder)
    fuse(tensors, QKV, "self_attn.qkv")
    own = {"model_type": "relative", "num_key_value_heads": 2, "norm_epsilon": 0.01}
    jaxconv.convert(publish(tiny, LLAMA | own, tensors).folder, out, bits=16)
    assert relative_error(mnn_logits(out), tiny.logits()) < 1e-3
