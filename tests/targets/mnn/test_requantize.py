"""An MNN folder as the source."""

import json
import os

import numpy as np
import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv.targets.mnn import flatbuffer
from tests.support.cases import BUILDERS
from tests.support.mnn import LOW_MEMORY, convert_json_graph, mnn_logits, mnnconvert, stored_weights
from tests.support.models import edit_json, relative_error
from tests.support.program import contents


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("llama odd sizes", {"bits": 3}),
        ("qwen2", {"bits": 8, "sym": True, "block": 32}),
        ("qwen3_moe", {"embed_bits": 4}),
        ("mobilellm", {"runtime": "3.4"}),
        ("gpt_neox", {"bits": 2, "scale_bits": 32}),
    ],
)
def test_with_no_scheme_the_weights_are_unchanged(case, options, tmp_path, old, out):
    jaxconv.convert(BUILDERS[case](tmp_path / "source").folder, old, **options)
    result = jaxconv.convert(old, out)
    assert "repacked with the source's codes unchanged" in result.notes[0]
    for name, data in contents(old).items():
        if name.endswith((".weight", ".bin", ".mtok", ".txt")):
            assert (out / name).read_bytes() == data
    np.testing.assert_array_equal(mnn_logits(out), mnn_logits(old))


def test_another_scheme_rounds_the_stored_weights(llama, old, out):
    jaxconv.convert(llama.folder, old, bits=8)
    (old / "context.json").write_text("{}")
    result = jaxconv.convert(old, out, bits=4, block=32)
    assert "15 of 15 matrices dequantized and quantized anew" in result.notes
    weights = stored_weights(out)
    for name, before in stored_weights(old).items():
        expected = jaxconv.quantize(before, bits=4, block=32).dequantize()
        np.testing.assert_allclose(weights[name], expected, atol=1e-6)
    logits = mnn_logits(out)
    assert relative_error(logits, llama.logits(weights)) < 1e-3
    assert relative_error(mnn_logits(out, LOW_MEMORY), logits) < 0.1
    assert (out / "context.json").exists()
    assert jaxconv.verify(out).passed
    convert_json_graph(out)
    np.testing.assert_array_equal(mnn_logits(out), logits)


def test_a_folder_quantized_by_mnns_own_converter(llama, old, out):
    """It stores each block's least weight for an offset, and its own order of records."""
    jaxconv.convert(llama.folder, old, bits=32)
    net, data = (
        json.loads((old / "llm.mnn.json").read_text()),
        (old / "llm.mnn.weight").read_bytes(),
    )
    for op in net["oplists"]:
        if external := op.get("main", {}).pop("external", None):
            values = np.frombuffer(data, "f4", sum(external[1:]) // 4, external[0])
            keys = ("weight", "bias") if op["type"] == "Convolution" else ("gamma", "beta")
            parts = (part.tolist() for part in np.split(values, [external[1] // 4]))
            op["main"] |= dict(zip(keys, parts, strict=True))
    (old / "llm.mnn.json").write_text(json.dumps(net))
    for name in ("llm.mnn.weight", "jaxconv.json"):
        (old / name).unlink()
    convert_json_graph(old)
    flags = "-f MNN --modelFile llm.mnn --MNNModel llm.mnn --saveExternalData"
    mnnconvert(old, *flags.split(), "--weightQuantBits", "8", "--weightQuantBlock", "32")
    (old / "llm.mnn.json").unlink()

    assert "repacked" in jaxconv.convert(old, out).notes[0]
    assert relative_error(mnn_logits(out), mnn_logits(old)) < 1e-4
    assert relative_error(mnn_logits(out), llama.logits()) < 0.05


def test_what_cannot_be_carried_over_is_refused(llama, old, out):
    jaxconv.convert(llama.folder, old)
    with pytest.raises(JaxconvError, match=r"needs a later MNN than 3\.4"):
        jaxconv.convert(old, out, runtime="3.4")
    with pytest.raises(JaxconvError, match="holds the source"):
        jaxconv.convert(old, old, bits=8, force=True)
    with (old / "llm.mnn.weight").open("r+b") as file:
        file.seek(1024 + 6)  # the first record's table of values
        file.write(b"\x90")
        file.flush()
        with pytest.raises(JaxconvError, match=r"q_proj is damaged, or is not .* an even grid"):
            jaxconv.convert(old, out, dry_run=True)


@pytest.mark.parametrize(("chosen", "written"), [({}, 2), ({"dynamic_option": 0}, 0)])
def test_activations_are_rounded_by_block_unless_the_folder_chose(llama, old, out, chosen, written):
    jaxconv.convert(llama.folder, old, bits=8)
    (old / "config.json").write_text(json.dumps({"tokenizer_file": "tokenizer.mtok"} | chosen))
    jaxconv.convert(old, out, bits=4)
    assert json.loads((out / "config.json").read_text())["dynamic_option"] == written
    assert relative_error(mnn_logits(out, LOW_MEMORY), mnn_logits(out)) < 0.1


def test_a_tied_head_that_some_phones_misread_keeps_its_codes(llama, old, out, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("jaxconv.targets.mnn.blocks._DEPTH", 4)
        jaxconv.convert(llama.folder, old, block=16)
    schemes = {tensor.name: tensor.scheme for tensor in jaxconv.convert(old, out).tensors}
    assert schemes["lm_head"].startswith("8-bit, block 16")
    assert relative_error(mnn_logits(out), mnn_logits(old)) < 1e-3


def test_files_are_found_however_the_config_spells_them(llama, old, out):
    jaxconv.convert(llama.folder, old, bits=8)
    edit_json(old / "config.json", llm_model="./llm.mnn", llm_weight="./llm.mnn.weight")
    (old / "onnx").mkdir()
    assert "the subfolder onnx is not copied" in jaxconv.convert(old, out, bits=4).notes
    assert relative_error(mnn_logits(out), llama.logits(stored_weights(out))) < 1e-3

    (old / "llm.mnn").rename(old / "onnx" / "llm.mnn")
    edit_json(old / "config.json", llm_model="onnx/llm.mnn")
    with pytest.raises(JaxconvError, match=r"`llm_model` is onnx/llm\.mnn; move it"):
        jaxconv.convert(old, out, bits=4, force=True)


def test_a_constant_in_the_weight_file_is_refused(llama, old, out):
    jaxconv.convert(llama.folder, old)
    net, size = (
        flatbuffer.decode((old / "llm.mnn").read_bytes()),
        (old / "llm.mnn.weight").stat().st_size,
    )
    main = {"dims": [2, 64], "dataType": "DT_FLOAT", "external": [size, 512]}
    net["oplists"].append({"type": "Const", "name": "table", "main_type": "Blob", "main": main})
    (old / "llm.mnn").write_bytes(flatbuffer.encode(net))
    os.truncate(old / "llm.mnn.weight", size + 512)
    with pytest.raises(JaxconvError, match="holds data that jaxconv cannot move"):
        jaxconv.convert(old, out)
