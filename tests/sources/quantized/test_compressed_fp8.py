"""compressed-tensors, written and read back by its own library, and FP8."""

import copy

import numpy as np
import pytest
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams

import jaxconv
from jaxconv.errors import JaxconvError
from jaxconv.scheme import Scheme
from jaxconv.sources.folder import read_folder
from tests.support.mnn import mnn_logits, stored_weights
from tests.support.models import edit_json, relative_error
from tests.support.quantized import (
    Grid,
    assert_converts,
    assert_decodes,
    assert_requantizes,
    replace_linears,
    zero_pointed,
)

DOWN = "model.layers.1.mlp.down_proj.weight"


def compress(tiny, folder, targets, form):
    """Returns the weights that the library itself decompresses."""
    model = copy.deepcopy(tiny.model)
    groups = {name: {"targets": [name], "weights": weights} for name, weights in targets.items()}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    modules = {name: m for name, m in model.named_modules() if hasattr(m, "weight_scale")}
    for module in modules.values():
        shape = module.weight_scale.shape
        rows, blocks = shape if len(shape) == 2 else (1, 1)
        tiles = module.weight.data.reshape(rows, len(module.weight) // rows, blocks, -1)
        ranges = tiles.amin((1, 3)), tiles.amax((1, 3))
        scale, zero = calculate_qparams(*ranges, module.quantization_scheme.weights)
        module.weight_scale.data = scale.bfloat16().float().reshape(shape)
        if hasattr(module, "weight_zero_point"):
            module.weight_zero_point.data = zero.reshape(shape)
    compressor = ModelCompressor.from_pretrained_model(model, form)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {f"{name}.weight": module.weight.data.numpy() for name, module in modules.items()}


def grouped(bits, size=32, **rest):
    return {"num_bits": bits, "strategy": "group", "group_size": size, **rest}


INTEGERS = {
    "4 bits, and 8 by regex": (
        {"Linear": grouped(4), "re:.*down_proj": grouped(8, 64)},
        "pack-quantized",
        zero_pointed(8, 64, True, 16),
    ),
    "3 bits, asymmetric": (
        {"Linear": grouped(3, symmetric=False)},
        "pack-quantized",
        zero_pointed(3, 32, False, 32),
    ),
    "int8 by channel": (
        {"Linear": {"strategy": "channel", "symmetric": False}},
        "int-quantized",
        zero_pointed(8, 0, False, 32),
    ),
    "int8 by tensor": (
        {"Linear": {"strategy": "tensor"}},
        "int-quantized",
        zero_pointed(8, 0, True, 16),
    ),
}


@pytest.mark.parametrize(("targets", "form", "scheme"), INTEGERS.values(), ids=INTEGERS)
def test_integers_keep_their_codes(llama, source, out, targets, form, scheme):
    expected = compress(llama, source, targets, form)
    tensors = read_folder(source).tensors
    assert tensors[DOWN].scheme == scheme
    assert_decodes(tensors, {DOWN: expected[DOWN]})
    assert_converts(source, out, llama, expected)
    if form == "pack-quantized":
        assert_requantizes(source, out, expected)


@pytest.mark.parametrize(
    "weights",
    [{"strategy": "channel"}, {"strategy": "block", "block_structure": [32, 64]}],
    ids=lambda weights: weights["strategy"],
)
def test_float8(llama, source, weights):
    expected = compress(llama, source, {"Linear": weights | {"type": "float"}}, "float-quantized")
    assert_decodes(read_folder(source).tensors, {DOWN: expected[DOWN]})


def settings(weights, **rest):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    known = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    return known | {"config_groups": groups} | rest


@pytest.mark.parametrize(("bits", "shuffled"), [(4, True), (5, False), (6, False), (7, True)])
def test_padded_rows_and_the_older_group_index(source, bits, shuffled):
    grid = Grid.fit(np.random.default_rng(0).normal(size=(21, 172)), bits, 32, False, shuffled)

    def pack(fields, axis):
        return pack_to_int32(torch.tensor(fields - 2 ** (bits - 1), dtype=torch.int8), bits, axis)

    parts = {
        "weight_packed": pack(grid.codes, 1),
        "weight_zero_point": pack(grid.zeros, 0),
        "weight_scale": grid.scales,
        "weight_g_idx": grid.groups,
        "weight_shape": [21, 172],
    }
    expected = replace_linears(
        source,
        settings(grouped(bits, symmetric=False)),
        lambda module, _: module in DOWN and (parts, grid.weights),
    )
    assert_decodes(read_folder(source).tensors, expected)


def test_scales_that_fp16_would_round_stay_wide(llama, source, out):
    def quantize(module, weights):
        scale = np.abs(weights).max(1, keepdims=True) / np.float32(127)
        codes = np.rint(weights / scale).astype(np.int8)
        return {"weight": codes, "weight_scale": scale, "input_scale": [0.1]}, codes * scale

    config = settings({"strategy": "channel"}, format="int-quantized")
    expected = replace_linears(source, config, quantize)
    assert read_folder(source).tensors[DOWN].scheme == zero_pointed(8, 0, True, 32)
    assert_converts(source, out, llama, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "marlin-24"}, "marlin-24"),
        ({"format": "nvfp4-pack-quantized"}, "nvfp4"),
        ({"transform_config": {"config_groups": {"R1": {}}}}, "transform_config"),
        ({"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ({"config_groups": {"group_0": {"targets": "Linear"}}}, "targets"),
    ],
    ids=str,
)
def test_other_forms_are_refused(source, changes, message):
    edit_json(source / "config.json", quantization_config=settings(grouped(4), **changes))
    with pytest.raises(JaxconvError, match=message):
        read_folder(source)


def write_fp8(folder, tile, scale_type=torch.float32, name="weight_scale_inv", **config):
    """A 0 in `tile` is the whole axis."""

    def quantize(module, weights):
        sizes = [size or length for size, length in zip(tile, weights.shape, strict=True)]
        grid = [-(-length // size) for size, length in zip(sizes, weights.shape, strict=True)]
        scale = 2 ** torch.tensor(np.random.default_rng(0).uniform(-9, -4, grid))
        scale = scale.float().to(scale_type)
        spread = np.kron(scale.float(), np.ones(sizes, "f4"))[: len(weights), : weights.shape[1]]
        values = torch.tensor(weights / spread).to(torch.float8_e4m3fn)
        stored = scale.reshape(()) if tile == (0, 0) else scale
        return {"weight": values, name: stored}, values.float().numpy() * spread

    return replace_linears(folder, {"quant_method": "fp8", **config}, quantize)


FP8 = {
    "default tiles": {"tile": (128, 128)},
    "partial tiles": {"tile": (48, 96), "weight_block_size": [48, 96]},
    "E8M0": {"tile": (32, 32), "weight_block_size": [32, 32], "scale_type": torch.float8_e8m0fnu},
    "by channel": {"tile": (1, 0), "name": "weight_scale"},
    "by tensor": {"tile": (0, 0), "name": "weight_scale"},
}


@pytest.mark.parametrize("options", FP8.values(), ids=FP8)
def test_fp8_scales(source, options):
    expected = write_fp8(source, **options)
    tensors = read_folder(source).tensors
    assert (tensors[DOWN].scheme, tensors[DOWN].has_codes) == (Scheme(8, 64), False)
    assert_decodes(tensors, {DOWN: expected[DOWN]})


def test_fp8_becomes_8_bit_integers(llama, source, out):
    expected = write_fp8(source, **FP8["partial tiles"])
    jaxconv.convert(source, out)
    stored = stored_weights(out)
    for name, weights in expected.items():
        blocks, errors = weights.reshape(-1, 64), (stored[name] - weights).reshape(-1, 64)
        # Half a step, and a little for the rounding of an fp16 scale.
        assert (np.abs(errors).max(1) <= np.ptp(blocks, axis=1) / 255 * 0.51).all()
        assert errors.any()
    assert relative_error(mnn_logits(out), llama.logits(stored)) < 1e-3
