"""Whether a split adapter's graph computes the stored weights plus the adapter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.model.adjusted import scaled_rows
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.model.tensor import ArrayPlane, Tensor
from jaxconv.reports import Check
from jaxconv.sources.lora import Adapter, Update
from jaxconv.sources.lora.updated import updated_weight
from jaxconv.targets.mnn.lora.branch import Branch
from jaxconv.targets.mnn.lora.existing import FolderHost
from jaxconv.targets.mnn.lora.fresh import ModelHost
from jaxconv.targets.mnn.lora.matching import Host, match_branches
from jaxconv.targets.mnn.names import module_name
from jaxconv.targets.mnn.output import MnnOutput
from jaxconv.verification.logits import Logits, Trial


@dataclass(frozen=True)
class Split:
    file: str
    adapter: Adapter | None
    lack: str = ""
    """Why there is no adapter."""


@dataclass(frozen=True)
class Base:
    checkpoint: Checkpoint
    stored: Model
    logits: Logits
    """Those of the stored model, without any adapter."""


def check_split(trial: Trial, folder: Path, split: Split, base: Base | None) -> Check:
    """One that there is nothing to compare with must still run."""
    file, adapter, output = split.file, split.adapter, MnnOutput(folder, split.file)
    if not (folder / file).exists():
        return Check(True, f"{file} has been removed")
    if base and adapter:
        check = _compare(trial.on(output), base, adapter, output)
        advice = f" (its adapter is taken to be {adapter.folder}; --lora NAME=DIR names another)"
        return Check(check.passed, f"with {file}, {check.detail}" + advice * (not check.passed))
    try:
        trial.in_runtime(output, exact=False)
    except JaxconvError as fault:
        return Check(False, f"with {file}, {fault}")
    lack = split.lack if base else "the source is an MNN folder"
    return Check(True, f"{file} runs, but is compared with nothing: {lack}")


def _compare(trial: Trial, base: Base, adapter: Adapter, output: MnnOutput) -> Check:
    """It was fitted to the source, or later to the folder. Their names and DoRA's norms differ."""
    hosts: list[Callable[[], Host]] = [
        lambda: ModelHost(base.checkpoint, base.stored),
        lambda: FolderHost(output.folder, output.manifest or {}),
    ]
    checks = []
    for host in hosts:
        try:
            model = _with_branches(base.stored, match_branches(adapter, host())[0])
            checks.append(trial.check_runtime(model, trial.in_jax(model), base.logits))
        except JaxconvError as fault:
            checks.append(Check(False, str(fault)))
        if checks[-1].passed:
            return checks[-1]
    return checks[0]


def _with_branches(model: Model, branches: Sequence[Branch]) -> Model:
    weights, biases = dict(model.weights), dict(model.biases)
    for branch in branches:
        module = module_name(branch.site.operator)
        bias = model.bias_or_zeros(module)
        if factors := branch.factors():
            a, b, offset = factors
            update = Update(_held(module, a), _held(module, b), 1)
            weights[module], bias = updated_weight(weights[module], update), bias + offset
        if affine := branch.affine():
            gain, shift = affine
            weights[module], bias = scaled_rows(weights[module], gain), gain * bias + shift
        if module in biases or bias.any():
            biases[module] = _held(module, bias)
    return replace(model, weights=weights, biases=biases)


def _held(name: str, values: NDArray[np.floating]) -> Tensor:
    return Tensor(name, values.shape, (ArrayPlane(values.reshape(len(values), -1)),))
