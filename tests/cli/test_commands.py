import json
import os
import pty
import subprocess
import sys

import pytest
import torch

import jaxconv
from jaxconv.cli.app import run
from tests.support.models import edit_tensors
from tests.support.program import run_jaxconv


def forbid(*modules):
    return f"import sys; sys.modules.update(dict.fromkeys({modules}))"


@pytest.fixture
def command(capfd):
    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return invoke


def test_help_and_planning_need_no_jax(llama, out):
    assert "convert" in run_jaxconv("--help", before=forbid("jax", "numpy"), check=True).stdout
    result = run_jaxconv("convert", llama.folder, "-o", out, "--dry-run", before=forbid("jax"))
    assert "layers.1.mlp.down_proj" in result.stdout
    assert "Would write" in result.stdout
    assert not os.listdir(out.parent)


def test_converting_needs_neither_pytorch_nor_mnn(llama, out):
    before = forbid("torch", "MNN", "_tools", "transformers", "huggingface_hub")
    result = run_jaxconv("convert", llama.folder, "-o", out, before=before)
    assert (result.returncode, result.stderr) == (0, "")
    assert "bits per weight" in result.stdout
    assert result.stdout.endswith(f"Load {out}/config.json\n")

    result = run_jaxconv("chat", out, "--prompt", "Hi", before=before)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "`mnn` extra" in result.stderr


def test_json_describes_what_was_written(command, llama, out):
    status, stdout, stderr = command(
        "convert", llama.folder, "-o", out, "--json", "--bits", 3, "--sym"
    )
    report = json.loads(stdout)
    assert (status, stderr) == (0, "")
    assert report["size"] == sum(path.stat().st_size for path in out.iterdir())
    assert "tied head" in report["notes"][0]

    inspection = json.loads(command("inspect", report["load"], "--json")[1])
    assert inspection["tensors"] == report["tensors"]
    assert inspection["manifest"] == {
        "format_version": 1,
        "tool_version": jaxconv.__version__,
        "target": "mnn",
        "source": str(llama.folder),
        "revision": None,
        "recipe": {"bits": 3, "sym": True},
        "files": sorted(set(os.listdir(out)) - {"jaxconv.json"}),
    }


def test_quiet_prints_nothing(command, llama, out):
    assert command("convert", llama.folder, "-o", out, "--quiet", "--bits", 3) == (0, "", "")
    assert (out / "config.json").exists()


def test_a_terminal_gets_a_progress_bar(llama, out):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "jaxconv", "convert", llama.folder, "-o", out]
    subprocess.run(arguments, stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    assert b"100%" in os.read(ours, 65536)
    os.close(ours), os.close(theirs)


def test_inspect_reads_a_source(command, llama):
    for path in (llama.folder, llama.folder / "model.safetensors"):
        stdout = command("inspect", path)[1]
        assert "model.embed_tokens.weight 512 x 128 bfloat16 128.0 KiB" in " ".join(stdout.split())
        assert "20 tensors" in stdout


def test_names_reach_the_terminal_as_text(command, source, out):
    edit_tensors(source, {"\x1b[2J[bold]": torch.ones(1)})
    assert r"\x1b[2J[bold]" in command("inspect", source)[1]
    status, stdout, stderr = command("convert", source, "-o", out)
    assert (status, stdout) == (1, "")
    assert stderr.startswith(r"error: tensor \x1b[2J[bold] has no place")


@pytest.mark.parametrize("file", ["llm.mnn", "llm.mnn.weight"])
@pytest.mark.parametrize("name", ["inspect", "chat"])
def test_a_cut_off_output_is_named(command, llama, out, name, file):
    jaxconv.convert(llama.folder, out)
    os.truncate(out / file, (out / file).stat().st_size // 2)
    status, _, stderr = command(name, out)
    assert status == 1
    assert f"{out / file} is " in stderr
