"""Mistakes that people make get a message that names them, or the result that was meant."""

import codecs
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv.cli.app import run
from jaxconv.sources.tokenizer import load_tokenizer
from tests.support.gguf_files import write_gguf
from tests.support.models import Tiny
from tests.support.program import run_jaxconv


@pytest.fixture(autouse=True)
def places(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(llama.folder)
    jaxconv.convert("model", "made")
    for file in ("adapter/adapter_config.json", "files/small.gguf"):
        Path(file).parent.mkdir()
        Path(file).write_text("{}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert model -o model.gguf", "model.gguf would hold mnn; add --to gguf"),
        ("convert model -o model.onnx --to gguf", "would hold gguf; add --to onnx"),
        ("convert model -o new/ --to gguf", "new/ is a folder, and this format is one file"),
        ("convert model -o files/small.gguf/x", "small.gguf is a file, so the output cannot"),
        ("convert model -o files", "pass --force to write beside its files"),
        ("convert model -o new --recipe model", "model is a folder, not a file"),
        ("convert adapter -o new", "this is an adapter, so convert its base model"),
        ("convert files -o new", "name its file, as in files/small.gguf"),
        ("chat nothing", "nothing is missing"),
        ("chat made --prompt caf\udce9", "the prompt is not UTF-8 text"),
        ("compare model --scheme 4,gtpq", "did you mean `gptq`?"),
        ("compare model --scheme 3,4", "repeat --scheme"),
        ("compare model --scheme head-bits=8,head_bits=4", "gives an option twice"),
    ],
)
def test_on_the_command_line(line, message, capfd):
    before = os.listdir()
    assert run(line.split()) == 1
    assert message in capfd.readouterr().err
    assert os.listdir() == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxconv.convert("model", "made", force="false"), "`force` must be true or false"),
        (lambda: jaxconv.batch([], report="report.html"), "`report` must be a function"),
        (lambda: jaxconv.chat("made", [{"role": "user"}]), "must be one turn's text"),
        (lambda: jaxconv.chat("made", "Hi", max_tokens=0), "`max_tokens` must be 1 or more"),
        (lambda: jaxconv.load("model").logits([1, 2]), r"as \[batch, tokens\]"),
        (lambda: jaxconv.load("model").logits([[1], [1, 2]]), r"as \[batch, tokens\]"),
        (lambda: jaxconv.load("model").logits([[1.5]]), "must be integers"),
        (lambda: jaxconv.load("model").sample([[1]], 0), "`count` must be 1 or more"),
        (lambda: (m := jaxconv.load("model")).logits([[1]], m.cache(2, 4)), "a batch of 2, not 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_in_python(call, message):
    with pytest.raises(JaxconvError, match=message):
        call()


def test_numpys_numbers_serve_as_options():
    jaxconv.convert("model", "new", bits=np.int64(8))
    assert jaxconv.inspect("new").manifest["recipe"] == {"bits": 8}


def test_a_folder_that_mnn_cannot_load_says_why():
    Path("made/tokenizer.mtok").unlink()
    with pytest.raises(JaxconvError, match=r"tokenizer\.mtok is missing"):
        jaxconv.chat("made", "Hi")
    config = Path("made/config.json")
    config.write_bytes(codecs.BOM_UTF8 + config.read_bytes())
    with pytest.raises(JaxconvError, match="starts with a byte-order mark"):
        jaxconv.chat("made", "Hi")


def test_a_terminal_that_lacks_a_character_gets_its_escape():
    jaxconv.convert("model", "模型")
    done = run_jaxconv(
        "convert",
        "model",
        "-o",
        "模型",
        "--force",
        "--dry-run",
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert (done.returncode, done.stdout.split()[-1]) == (0, r"\u6a21\u578b")


@pytest.mark.parametrize(
    ("typed", "revision"),
    [
        ("owner/name/", None),
        ("https://huggingface.co/owner/name/tree/main", None),
        ("owner/name/q8/model.gguf@v1", "v1"),
        ("https://huggingface.co/owner/name/blob/main/q8/model.gguf", None),
    ],
)
def test_hub_ids_as_they_are_pasted(llama, monkeypatch, typed, revision):
    folder, asked = llama.copy(Path("c0ffee").resolve()), []
    (folder / "q8").mkdir()
    write_gguf(folder, folder / "q8" / "model.gguf")
    monkeypatch.setattr("jaxconv.sources.hub.snapshot", lambda *call: asked.append(call) or folder)
    jaxconv.convert(typed, "new")
    assert asked[0][:2] == ("owner/name", revision)
    assert (asked[0][2] == ["q8/model.gguf"]) == ("gguf" in typed)
    assert jaxconv.inspect("new").manifest["revision"] == "c0ffee"


@pytest.mark.parametrize("to", ["mnn", "gguf", "onnx", "trtllm"])
def test_every_format_passes_on_what_was_chosen_for_the_tokenizer(source, monkeypatch, to):
    own = load_tokenizer(source, {})
    monkeypatch.setattr(
        "jaxconv.api.source.source_tokenizer", lambda *_: replace(own, notes=("so",))
    )
    assert jaxconv.convert(source, "new", to=to, dry_run=True).notes.count("so") == 1


@pytest.mark.parametrize("to", ["mnn", "gguf", "onnx", "trtllm"])
def test_more_tokens_than_rows_are_refused(tmp_path, to):
    tiny = Tiny.build("llama", tmp_path / "small", vocab_size=500)
    with pytest.raises(JaxconvError, match="ids up to 511, but the embedding has only 500 rows"):
        jaxconv.convert(tiny.folder, "new", to=to)


def test_a_rule_that_lacks_its_setting_is_noted():
    result = jaxconv.convert("model", "new", recipe={"rule": [{"match": "lm_head"}]}, dry_run=True)
    assert result.notes == ['the rule with match = "lm_head" sets nothing']


def test_a_user_without_a_home(llama, tmp_path, out):
    """As in a container that is run under any user id."""
    hidden = ("HOME", "XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR")
    options = {"env": {k: v for k, v in os.environ.items() if k not in hidden}, "cwd": tmp_path}
    unknown = "import os; os.getuid = lambda: 54321"
    done = run_jaxconv("convert", llama.folder, "-o", out, before=unknown, **options)
    assert done.returncode == 0 and "~" not in os.listdir(tmp_path), done.stderr
    options["env"]["XDG_CACHE_HOME"] = str(out / "config.json")  # no folder can be made there
    done = run_jaxconv("convert", llama.folder, "-o", "again", before=unknown, **options)
    assert (done.returncode, done.stderr) == (0, "")
    done = run_jaxconv("convert", "~/model", "-o", "other", before=unknown, **options)
    assert "~/model is neither a folder" in done.stderr and "Traceback" not in done.stderr
