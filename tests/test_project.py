"""The documentation's examples run, and imports point one way."""

import ast
import io
import re
import shlex
from pathlib import Path

import pytest

import jaxconv
from jaxconv.cli.app import run
from jaxconv.families import registry
from tests.support.mnn import mnn_logits
from tests.support.models import Tiny, read_tensors, relative_error
from tests.support.published import LLAMA, QKV, fuse, publish

ROOT = Path(__file__).parent.parent
TIERS = [
    "cli",
    "api",
    "comparison",
    "verification",
    "calibration",
    "targets",
    "sources",
    "engine",
    "model",
    "families",
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("tier", TIERS)
def test_imports_point_down(tier):
    above = tuple(f"jaxconv.{name}." for name in TIERS[: TIERS.index(tier)])
    paths = list((ROOT / "jaxconv" / tier).rglob("*.py"))
    assert paths
    assert [(p.name, name) for p in paths for name in imports(p) if name.startswith(above)] == []


def test_kernels_know_nothing_of_the_rest():
    names = {name for path in (ROOT / "kernels").rglob("*.py") for name in imports(path)}
    assert "jax" in names
    assert [name for name in names if name.startswith("jaxconv.")] == []


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_python_page_runs(llama, out):
    names = {"SOURCE": llama.folder, "OUT": out}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["tokens"].shape == (2, 8)


def test_the_documented_commands_and_recipe_run(llama, tmp_path, monkeypatch, little_text):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    Path("SOURCE").symlink_to(llama.folder)
    Path("jobs.toml").write_text(*blocks("docs/batch.md", "toml"))
    for page in (
        "command-line",
        "mnn",
        "llmexport",
        "methods",
        "compare",
        "gguf",
        "onnx",
        "trtllm",
        "batch",
    ):
        for line in "".join(blocks(f"docs/{page}.md", "sh")).replace("PATH", "OUT").splitlines():
            assert run(shlex.split(line)[1:]) == 0, line
    Path("recipe.toml").write_text(*blocks("docs/schemes.md", "toml"))
    tensors = jaxconv.convert("SOURCE", "new", recipe="recipe.toml", dry_run=True).tensors
    assert {t.scheme[:7] for t in tensors if "down" in t.name} == {"float16", "8-bit, "}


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
