"""Whether a split adapter's graph computes the stored weights plus the adapter."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.model.adjusted import scaled_rows
from jaxconv.model.model import Model
from jaxconv.model.tensor import ArrayPlane, Tensor
from jaxconv.reports import Check
from jaxconv.sources.lora import Adapter, Update
from jaxconv.sources.lora.updated import updated_weight
from jaxconv.targets.mnn.lora.branch import Branch
from jaxconv.targets.mnn.lora.matching import Host, match_branches
from jaxconv.targets.mnn.names import module_name
from jaxconv.verification.logits import Trial


def check_adapter(
    trial: Trial, stored: Model, adapter: Adapter, hosts: Sequence[Callable[[], Host]]
) -> Check:
    """It was fitted to one of the hosts. They differ in their names, and in DoRA's norms."""
    checks = []
    for host in hosts:
        try:
            model = _with_branches(stored, match_branches(adapter, host())[0])
            checks.append(trial.check_runtime(model, trial.in_jax(model)))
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
