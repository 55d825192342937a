"""GPTQ and AWQ, packed from the formats' definitions."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

import jaxconv
from jaxconv.errors import JaxconvError
from jaxconv.model import transposed
from jaxconv.model.binding import bind
from jaxconv.model.tensor import read_rows
from jaxconv.sources.folder import read_folder
from jaxconv.targets.mnn import blocks
from tests.support.models import Tiny, edit_json, edit_tensors, read_tensors
from tests.support.program import run_jaxconv
from tests.support.quantized import (
    Grid,
    assert_converts,
    assert_decodes,
    assert_requantizes,
    awq_parts,
    gptq_parts,
    replace_linears,
    write_awq,
    write_gptq,
    zero_pointed,
)

MODULE = "model.layers.1.mlp.down_proj"
DOWN = f"{MODULE}.weight"
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}

CASES = {
    "4 bits": ({}, zero_pointed(4, 32, True, 16)),
    "2 bits": ({"bits": 2, "sym": False}, zero_pointed(2, 32, False, 32)),
    "3 bits": ({"bits": 3, "sym": False}, zero_pointed(3, 32, False, 32)),
    "8 bits, v2": ({"bits": 8, "sym": False, "version": 2}, zero_pointed(8, 32, False, 32)),
    "whole rows": ({"size": -1}, zero_pointed(4, 0, True, 16)),
    "ragged last group": ({"size": 96, "sym": False}, zero_pointed(4, 32, False, 32)),
    "act-order": ({"shuffled": True, "sym": False}, zero_pointed(4, 32, False, 32)),
}


@pytest.mark.parametrize(("options", "scheme"), CASES.values(), ids=CASES)
def test_gptq_keeps_its_codes(llama, source, out, options, scheme):
    expected = write_gptq(source, **options)
    checkpoint, scattered = read_folder(source), "shuffled" in options
    assert "quantization_config" not in checkpoint.config
    down = checkpoint.tensors[DOWN]
    assert (down.scheme, down.has_codes, bool(down.regrouped)) == (scheme, not scattered, scattered)
    assert_decodes(checkpoint.tensors, {DOWN: expected[DOWN]})
    assert_converts(source, out, llama, expected, reordered=scattered)


def test_codes_that_some_phones_would_misread_are_widened(llama, source, out):
    assert_converts(source, out, llama, write_gptq(source, size=16))
    schemes = {t.scheme[:15] for t in jaxconv.inspect(out).tensors if "proj" in t.name}
    assert schemes == {"5-bit, block 16"}


@pytest.mark.parametrize(
    ("size", "options", "scheme"),
    [(8, {}, "8-bit, block 64"), (16, {"bits": 4}, "4-bit, block 32")],
)
def test_codes_that_cannot_be_widened_are_rounded_anew(source, out, size, options, scheme):
    write_gptq(source, size=size)
    result = jaxconv.convert(source, out, dry_run=True, **options)
    assert {t.scheme[:15] for t in result.tensors if "proj" in t.name} == {scheme}


def test_an_output_that_kept_such_codes_still_verifies(source, out, monkeypatch):
    write_gptq(source, size=16, shuffled=True)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(blocks, "_DEPTH", 4)
        jaxconv.convert(source, out, bits=4)
    assert jaxconv.verify(out).passed


def test_awq_keeps_its_codes(llama, source, out):
    expected = write_awq(source)
    assert_decodes(read_folder(source).tensors, {DOWN: expected[DOWN]})
    assert_converts(source, out, llama, expected)
    assert_requantizes(source, out, expected)


@pytest.mark.parametrize("options", [{"bits": 8}, {"shuffled": True, "size": 96}], ids=str)
def test_gptq_takes_another_scheme(source, out, options):
    assert_requantizes(source, out, write_gptq(source, **options))


def test_a_tied_8_bit_model_with_biases_converts_alone(tmp_path, out):
    model = Tiny.build("qwen2", tmp_path / "source", torch.float16, tie_word_embeddings=True)
    expected = write_gptq(model.folder, bits=8, size=128)
    modules = [name.removesuffix("weight") for name in expected]
    fillers = {f"{m}bias": torch.zeros(len(expected[f"{m}weight"])) for m in modules}
    edit_tensors(model.folder, fillers | read_tensors(model.folder))  # as AutoGPTQ adds them
    assert_converts(model.folder, out, model, expected)


def one_module(folder, settings, pack, grid):
    return replace_linears(
        folder, settings, lambda m, _: m == MODULE and (pack(grid), grid.weights)
    )


def random_grid(bits, zeros):
    rng = np.random.default_rng(bits)
    grid = Grid.fit(rng.normal(size=(128, 256)), bits, 32)
    grid.zeros = np.resize(zeros, (8, 128)).T if zeros else rng.integers(0, 2**bits, (128, 8))
    return grid


@pytest.mark.parametrize(
    ("settings", "pack"),
    [
        (GPTQ | {"sym": False}, gptq_parts),
        (GPTQ | {"sym": False, "format": "gptq_v2"}, lambda grid: gptq_parts(grid, 2)),
        (GPTQ | {"quant_method": "awq"}, awq_parts),
    ],
    ids=["v1", "v2", "awq"],
)
def test_extreme_zero_points_in_one_word(source, settings, pack):
    expected = one_module(source, settings, pack, random_grid(4, [0, 1, 8, 15]))
    assert_decodes(read_folder(source).tensors, expected)


@pytest.mark.parametrize("bits", [2, 3, 8])
def test_v1_zero_points_borrow_at_every_width(source, bits):
    settings = GPTQ | {"bits": bits, "sym": False}
    expected = one_module(source, settings, gptq_parts, random_grid(bits, None))
    assert_decodes(read_folder(source).tensors, expected)


@pytest.mark.parametrize(("sym", "zero"), [(True, 8), (False, 9)])
def test_a_symmetric_model_shows_v2_zeros_under_a_v1_label(source, sym, zero):
    version = 2 if sym else 1  # both store 8
    grid = random_grid(4, [zero])
    expected = one_module(source, GPTQ | {"sym": sym}, lambda g: gptq_parts(g, version), grid)
    tensors = read_folder(source).tensors
    assert tensors[DOWN].scheme.symmetric == sym
    assert_decodes(tensors, expected)


def test_an_index_in_order_overrules_the_flag(source):
    write_gptq(source, desc_act=True)
    assert read_folder(source).tensors[DOWN].has_codes


def test_modules_have_their_own_settings(llama, source, out):
    def quantize(module, weights):
        if "layers.0.mlp" in module:
            return None
        grid = Grid.fit(weights, *((8, 64) if "mlp" in module else (4, 32)))
        return gptq_parts(grid), grid.weights

    rules = {r"+:.*\.mlp": {"bits": 8, "group_size": 64}, ".*down": {"bits": 2}, r"-:.*0\.mlp": {}}
    expected = replace_linears(source, GPTQ | {"dynamic": rules}, quantize)
    assert read_folder(source).tensors[DOWN].scheme == zero_pointed(8, 64, True)
    assert_converts(source, out, llama, expected)


@pytest.mark.parametrize(
    ("file", "write", "settings"),
    [
        ("quantize_config.json", write_gptq, {"bits": 4, "group_size": 32}),
        ("quant_config.json", write_awq, {"w_bit": 4, "q_group_size": 32, "zero_point": True}),
    ],
)
def test_settings_beside_the_config(source, file, write, settings):
    expected = write(source)
    edit_json(source / "config.json", drop=["quantization_config"])
    (source / file).write_text(json.dumps(settings))
    assert_decodes(read_folder(source).tensors, {DOWN: expected[DOWN]})


@pytest.mark.parametrize("write", [write_gptq, write_awq])
def test_a_matrix_larger_than_a_band(source, monkeypatch, write):
    monkeypatch.setattr(transposed, "BAND_BYTES", 3000)
    monkeypatch.setattr(transposed, "_STRIP_BYTES", 1500)
    expected = write(source, sym=False)
    assert_decodes(read_folder(source).tensors, {DOWN: expected[DOWN]})


def test_planning_does_not_import_jax(source, out):
    write_gptq(source, sym=False, shuffled=True)
    before = "import sys; sys.modules['jax'] = None"
    result = run_jaxconv("convert", source, "-o", out, "--dry-run", before=before)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"quant_method": None}, "`quant_method` is missing"),
        ({"checkpoint_format": "marlin"}, "marlin"),
        ({"is_marlin_format": True}, "is_marlin_format"),
        ({"pack_dtype": "int16"}, "int16"),
        ({"rotation": "hadamard"}, "rotation"),
        ({"quant_method": "awq", "version": "gemv"}, "gemv"),
        ({"bits": 5}, "`bits` = 5"),
        ({"bits": 8}, "qweight has shape"),
        ({"group_size": 64}, "scales has shape"),
        ({"group_size": 0}, "group_size"),
        ({"dynamic": {"(": {}}}, "no regex"),
        ({"dynamic": {"-:.*down": {}}}, "excludes"),
        ({"dynamic": []}, "dynamic"),
    ],
    ids=str,
)
def test_other_settings_are_refused(source, settings, message):
    write_gptq(source)
    edit_json(source / "config.json", quantization_config=GPTQ | settings)
    with pytest.raises(JaxconvError, match=message):
        read_folder(source)


def test_settings_that_disagree_are_refused(source):
    write_gptq(source)
    (source / "quantize_config.json").write_text('{"format": "gptq_v2"}')
    with pytest.raises(JaxconvError, match=r"quantize_config\.json.*`format`.*also given"):
        read_folder(source)


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("qzeros", None, "qzeros is missing"),
        ("g_idx", None, "g_idx is missing"),
        ("g_idx", torch.full([256], 8, dtype=torch.int32), "g_idx names a group"),
        ("qweight", torch.zeros(32, 128), "qweight is float32"),
        ("qweight", torch.zeros(0, dtype=torch.int32), "a matrix is needed"),
        ("qzeros", torch.full([8, 16], -0x89, dtype=torch.int32), "lost zero points"),
        ("weight", torch.zeros(128, 256), "weight is stored beside"),
        ("workspace", torch.zeros(1), "workspace has no place"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_parts_are_named(source, part, value, message):
    write_gptq(source, desc_act=True)
    edit_tensors(source, {f"{MODULE}.{part}": value})
    with pytest.raises(JaxconvError, match=message):
        bind(read_folder(source))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_scale_that_is_not_finite_is_refused(source, out, value):
    write_gptq(source)
    scales = read_tensors(source)[f"{MODULE}.scales"]
    scales[3, 5] = value
    edit_tensors(source, {f"{MODULE}.scales": scales})
    with pytest.raises(JaxconvError, match=f"{DOWN} holds a NaN or an infinity"):
        jaxconv.convert(source, out)


def test_a_file_that_shrinks_is_an_error(source):
    write_gptq(source)
    down = read_folder(source).tensors[DOWN]
    (source / "model.safetensors").write_bytes(b"")
    with pytest.raises(JaxconvError, match="ends early"):
        down.read(0, 8)


def test_threads_share_the_reading_of_a_band(source, monkeypatch):
    monkeypatch.setattr(transposed, "_STRIP_BYTES", 512)
    write_gptq(source)
    stored = read_tensors(source)[f"{MODULE}.qweight"].numpy()
    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            plane = read_folder(source).tensors[DOWN].planes[0]
            tiles = pool.map(partial(read_rows, plane), range(0, 128, 8), range(8, 136, 8))
            np.testing.assert_array_equal(np.concatenate(list(tiles)).view(np.int32), stored.T)
