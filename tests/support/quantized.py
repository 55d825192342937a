"""Quantized checkpoints, packed by code that shares nothing with our readers."""

from dataclasses import dataclass

import numpy as np
import torch

import jaxconv
from jaxconv.model.loading import load
from jaxconv.scheme import Scheme
from tests.support.mnn import LOW_MEMORY, mnn_logits, stored_weights
from tests.support.models import edit_json, edit_tensors, read_tensors, relative_error


@dataclass
class Grid:
    """Weights equal to `(codes - zeros) * scales`. All but `groups` have a row for each output."""

    bits: int
    codes: np.ndarray
    zeros: np.ndarray
    scales: np.ndarray
    groups: np.ndarray

    @classmethod
    def fit(cls, weights, bits, size, sym=True, shuffled=False):
        """Shuffled groups are the same for all matrices of one width, and 100 times apart."""
        columns = weights.shape[1]
        groups = np.arange(columns) // (columns if size == -1 else size)
        if shuffled:
            groups = np.random.default_rng(columns).permutation(groups)
            weights = weights * np.where(groups % 2, 0.01, 1)
        members = [weights[:, groups == group] for group in range(groups.max() + 1)]
        low = np.stack([member.min(1, initial=0) for member in members], 1)
        high = np.stack([member.max(1, initial=0) for member in members], 1)
        top = 2**bits - 1
        scales = ((2 * np.maximum(high, -low) if sym else high - low) / top).astype(np.float16)
        zeros = np.full(low.shape, 2 ** (bits - 1)) if sym else np.rint(-low / scales).clip(0, top)
        codes = (np.rint(weights / scales[:, groups]) + zeros[:, groups]).clip(0, top)
        return cls(bits, codes.astype(np.int64), zeros.astype(np.int64), scales, groups)

    @property
    def weights(self):
        steps = (self.codes - self.zeros[:, self.groups]).astype(np.float32)
        return steps * self.scales[:, self.groups].astype(np.float32)


def pack_words(fields, bits):
    """Each row as one stream of bits, lowest first, in uint32 words."""
    digits = (fields[..., None] >> np.arange(bits) & 1).reshape(len(fields), -1, 32)
    return (digits @ (1 << np.arange(32))).astype(np.uint32)


def gptq_parts(grid, version=1):
    zeros = pack_words(grid.zeros.T, grid.bits)
    if version == 1 and grid.bits == 3:
        zeros = pack_words((grid.zeros.T - 1) % 8, 3)
    elif version == 1:
        zeros -= np.uint32({2: 0x55555555, 4: 0x11111111, 8: 0x01010101}[grid.bits])
    return {
        "qweight": pack_words(grid.codes, grid.bits).T.view(np.int32),
        "qzeros": zeros.view(np.int32),
        "scales": grid.scales.T,
        "g_idx": grid.groups.astype(np.int32),
    }


def awq_parts(grid):
    def pack(fields):
        ordered = fields.T.reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]]
        return pack_words(ordered.reshape(fields.T.shape), 4).view(np.int32)

    return {"qweight": pack(grid.codes), "qzeros": pack(grid.zeros), "scales": grid.scales.T}


def replace_linears(folder, settings, quantize):
    """`quantize(name, weights)` gives a module's parts and what they stand for, or None."""
    changes, expected = {}, {}
    for name, tensor in read_tensors(folder).items():
        module = name.removesuffix(".weight")
        if name.endswith("_proj.weight") and (result := quantize(module, tensor.float().numpy())):
            parts, expected[name] = result
            changes[name] = None
            changes |= {f"{module}.{k}": torch.as_tensor(v).contiguous() for k, v in parts.items()}
    edit_tensors(folder, changes)
    edit_json(folder / "config.json", quantization_config=settings)
    return expected


def write_gptq(folder, bits=4, size=32, sym=True, shuffled=False, version=1, **settings):
    def quantize(module, weights):
        grid = Grid.fit(weights, bits, size, sym, shuffled)
        return gptq_parts(grid, version), grid.weights

    known = {"quant_method": "gptq", "bits": bits, "group_size": size, "sym": sym}
    known["checkpoint_format"] = "gptq" if version == 1 else "gptq_v2"
    return replace_linears(folder, known | settings, quantize)


def write_awq(folder, size=32, sym=False, **settings):
    def quantize(module, weights):
        grid = Grid.fit(weights, 4, size, sym)
        return awq_parts(grid), grid.weights

    known = {"quant_method": "awq", "bits": 4, "group_size": size, "version": "GEMM"}
    return replace_linears(folder, known | {"zero_point": True} | settings, quantize)


def assert_decodes(tensors, expected):
    """Exactly: whole, for some rows in any order, and regrouped."""
    assert expected
    for name, weights in expected.items():
        tensor = tensors[name]
        np.testing.assert_array_equal(load(tensor), weights, name)
        rows = np.random.default_rng(0).permutation(tensor.rows)
        taken = tensor.take(rows.tolist())
        np.testing.assert_array_equal(load(taken), weights[rows], name)
        if regrouped := taken.regrouped:
            np.testing.assert_array_equal(load(regrouped.tensor), weights[rows][:, regrouped.order])


def assert_converts(source, out, model, expected, reordered=False):
    """With no options the weights are kept, and MNN agrees with transformers running them."""
    jaxconv.convert(source, out)
    stored = stored_weights(out)
    for name, weights in expected.items():
        if reordered:
            np.testing.assert_array_equal(np.sort(stored[name], None), np.sort(weights, None))
        else:
            np.testing.assert_array_equal(stored[name], weights, name)
    logits = model.logits(expected)
    assert relative_error(mnn_logits(out), logits) < 1e-3
    # This mode rounds activations to 8 bits.
    assert relative_error(mnn_logits(out, LOW_MEMORY), logits) < 0.1


def assert_requantizes(source, out, expected):
    """Each weight lands within half a step of a grid that cannot hold its code."""
    jaxconv.convert(source, out, bits=7, block=64, sym=False, scale_bits=32, force=True)
    stored = stored_weights(out)
    for name, weights in expected.items():
        if ".layers." in name:
            blocks, errors = weights.reshape(-1, 64), (stored[name] - weights).reshape(-1, 64)
            bound = np.ptp(blocks, axis=1) / 127 * 0.501 + np.abs(blocks).max(1) * 1e-6
            assert (np.abs(errors).max(1) <= bound).all(), name
            assert errors.any(), name


def zero_pointed(*fields):
    return Scheme(*fields, grid="zero point")
