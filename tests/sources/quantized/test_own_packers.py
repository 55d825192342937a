"""GPTQ and AWQ, packed by the formats' own libraries.

Neither imports whole beside today's transformers, so only the module that packs is loaded.
"""

import importlib
import runpy
import sys
from types import ModuleType

import numpy as np
import pytest
import torch

import jaxconv
from tests.support.quantized import Grid, assert_converts, replace_linears


@pytest.fixture(scope="module")
def packer(side_package):
    """AutoGPTQ's. It has no wheel for a later Python, and this module is pure Python."""
    folder = side_package("auto-gptq", "0.7.1", "--python-version=3.11")
    path = folder / "auto_gptq/nn_modules/qlinear/qlinear_cuda.py"
    return runpy.run_path(str(path))["QuantLinear"]


def linear(grid):
    layer = torch.nn.Linear(*grid.weights.shape[::-1], bias=False)
    layer.weight.data = torch.from_numpy(np.ascontiguousarray(grid.weights))
    return layer


def floats(array):
    return torch.from_numpy(array.astype(np.float32))


@pytest.mark.parametrize(
    ("bits", "sym", "shuffled"),
    [(2, True, False), (3, False, False), (4, False, True), (8, True, False)],
)
def test_autogptq(llama, source, out, packer, bits, sym, shuffled):
    def quantize(module, weights):
        grid = Grid.fit(weights, bits, 32, sym, shuffled)
        grid.zeros = grid.zeros.clip(1)  # it cannot store a 0
        packed = packer(bits, 32, *weights.shape[::-1], bias=False)
        groups = torch.from_numpy(grid.groups).int()
        packed.pack(linear(grid), floats(grid.scales), floats(grid.zeros), groups)
        return packed.state_dict(), grid.weights

    settings = {"bits": bits, "group_size": 32, "sym": sym, "desc_act": shuffled}
    expected = replace_linears(source, {"quant_method": "gptq"} | settings, quantize)
    assert_converts(source, out, llama, expected, reordered=shuffled)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_zero_points_that_autogptq_loses_are_refused(source, out, packer, bits):
    def quantize(module, weights):
        grid = Grid.fit(weights, bits, 32, sym=False)
        grid.zeros = grid.zeros.clip(1)
        grid.zeros[13, 1] = 0
        packed = packer(bits, 32, *weights.shape[::-1], bias=False)
        packed.pack(
            linear(grid),
            floats(grid.scales),
            floats(grid.zeros),
            torch.from_numpy(grid.groups).int(),
        )
        return packed.state_dict(), grid.weights

    replace_linears(
        source, {"quant_method": "gptq", "bits": bits, "group_size": 32, "sym": False}, quantize
    )
    with pytest.raises(jaxconv.JaxconvError, match="lost zero points"):
        jaxconv.convert(source, out)


def test_autoawq(llama, source, out, side_package, monkeypatch):
    for name in ("awq", "awq.modules.linear"):
        package = ModuleType(name)
        package.__path__ = [str(side_package("autoawq", "0.2.9").joinpath(*name.split(".")))]
        monkeypatch.setitem(sys.modules, name, package)
    packer = importlib.import_module("awq.modules.linear.gemm").WQLinear_GEMM

    def quantize(module, weights):
        grid = Grid.fit(weights, 4, 32, sym=False)
        grids = {"scales": floats(grid.scales.T), "zeros": floats(grid.zeros.T)}
        return packer.from_linear(linear(grid), 4, 32, **grids).state_dict(), grid.weights

    settings = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"}
    assert_converts(source, out, llama, replace_linears(source, settings, quantize))
