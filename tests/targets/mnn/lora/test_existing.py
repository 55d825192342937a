"""Adding split adapters to a folder that exists."""

import json
import re
import shutil

import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from jaxconv.manifest import read_manifest
from jaxconv.targets.mnn.lora.structure import modules_by_structure
from jaxconv.targets.mnn.names import linear_name
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.mnn.runtime import EXACT, Runtime
from tests.support.adapters import Tuned, assert_adapted, split_logits
from tests.support.models import PROMPT, TOKENS, Tiny
from tests.support.program import contents
from tests.targets.mnn.lora.onnx_graph import write_onnx_made_graph

EVERY_LINEAR = r".*(_proj|lm_head)"


@pytest.fixture(scope="module")
def tuned(llama, tmp_path_factory):
    return Tuned.build(llama.model, tmp_path_factory.mktemp("tuned"), target_modules=EVERY_LINEAR)


@pytest.fixture
def folder(llama, tmp_path):
    return jaxconv.convert(llama.folder, tmp_path / "mnn", bits=32).output


def add(folder, lora, output=None, **options):
    return jaxconv.convert(folder, output or folder, lora=lora, lora_split=True, **options)


def test_in_place(llama, tuned, folder):
    before, inode = contents(folder), (folder / "llm.mnn.weight").stat().st_ino
    add(folder, tuned.folder, dry_run=True)
    assert contents(folder) == before

    add(folder, tuned.folder)
    add(folder, {"other": tuned.folder}, lora_scale=0)
    after = contents(folder)
    changed = {name for name in after if after[name] != before.get(name)}
    assert changed == {"lora.mnn", "other.mnn", "jaxconv.json"}
    assert (folder / "llm.mnn.weight").stat().st_ino == inode
    assert_adapted(split_logits(folder), tuned.logits(), llama.logits())
    assert_adapted(split_logits(folder, "other"), llama.logits(), tuned.logits())

    with pytest.raises(JaxconvError, match="pass --force"):
        add(folder, tuned.folder, lora_scale=0)
    add(folder, tuned.folder, lora_scale=0, force=True)
    assert (folder / "lora.mnn").read_bytes() == after["other.mnn"]
    manifest = read_manifest(folder)
    recorded = {adapter["file"]: adapter["scale"] for adapter in manifest["adapters"]}
    assert recorded == {"other.mnn": 0, "lora.mnn": 0}
    assert {*manifest["files"], "jaxconv.json"} == {path.name for path in folder.iterdir()}


def test_beside_a_copy(llama, tuned, folder, out):
    before = contents(folder)
    add(folder, tuned.folder, out)
    assert contents(folder) == before
    assert_adapted(split_logits(out), tuned.logits(), llama.logits())
    assert {*read_manifest(out)["files"], "jaxconv.json"} == {*before, "lora.mnn"}


def test_a_foreign_graph_is_never_replaced(tuned, folder):
    shutil.copy(folder / "llm.mnn", folder / "lora.mnn")
    before = contents(folder)
    with pytest.raises(JaxconvError, match="not an adapter that jaxconv wrote"):
        add(folder, tuned.folder, force=True)
    assert contents(folder) == before


def test_a_failure_adds_nothing(llama, tuned, folder, tmp_path):
    broken = Tuned.build(llama.model, tmp_path / "broken")
    key = "base_model.model.model.layers.1.mlp.up_proj.lora_A.weight"
    broken.edit({key: torch.full((6, 128), torch.inf)})
    before = sorted(folder.iterdir())
    with pytest.raises(JaxconvError, match=re.escape(key)):
        add(folder, {"good": tuned.folder, "bad": broken.folder})
    assert sorted(folder.iterdir()) == before


def test_graph_from_onnx_without_layer_numbers(llama, tuned, folder):
    write_onnx_made_graph(llama.model, folder, PROMPT)
    names = [op["name"] for op in MnnFolder.open(folder).operators if op["type"] == "Convolution"]
    assert "/mlp/gate_proj/FakeLinear_output_0__matmul_converted" in names
    assert not any("layers" in name for name in names)

    before = contents(folder)
    add(folder, tuned.folder)
    add(folder, tuned.folder, force=True)
    assert contents(folder) == before | {"lora.mnn": (folder / "lora.mnn").read_bytes()}
    base = Runtime(folder, EXACT)
    plain, adapted = (model.logits(TOKENS[:PROMPT]) for model in (base, base.with_adapter("lora")))
    assert_adapted(adapted, tuned.logits()[:PROMPT], plain)
    assert_adapted(plain, llama.logits()[:PROMPT], adapted)


def test_structure_of_a_fused_graph_agrees_with_its_names(folder):
    found = modules_by_structure(MnnFolder.open(folder).operators)
    assert len(found) == 15
    assert all(operator["name"] == linear_name(module) for module, operator in found.items())


def test_fused_projections_with_dora(tmp_path, out):
    base = Tiny.build("phi3", tmp_path / "base")
    tuned = Tuned.build(base.model, tmp_path / "adapter", use_dora=True)
    jaxconv.convert(base.folder, out, bits=32)
    add(out, tuned.folder)
    assert_adapted(split_logits(out), tuned.logits(), base.logits())


def test_an_adapter_for_another_model(folder, tmp_path):
    deeper = Tiny.build("llama", tmp_path / "deeper", num_hidden_layers=3)
    with pytest.raises(JaxconvError, match=r"layers\.2\.mlp\.down_proj\.lora_A.* matches no"):
        add(folder, Tuned.build(deeper.model, tmp_path / "a").folder)
    wider = Tiny.build("llama", tmp_path / "wider", intermediate_size=320)
    with pytest.raises(JaxconvError, match=r"\[128, 320\]; the base has \[128, 256\]"):
        add(folder, Tuned.build(wider.model, tmp_path / "b").folder)


def test_layers_that_the_exporter_rescaled(tuned, folder):
    (folder / "export_args.json").write_text(json.dumps({"awq": True}))
    with pytest.raises(JaxconvError, match="exported with --awq"):
        add(folder, tuned.folder)
