"""What GPTQ needs to know of a stage, taken from a model whose earlier matrices are quantized.

The stage then aims at the unquantized model's output, and so undoes some of their error.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from threadpoolctl import threadpool_limits

from jaxconv.calibration.blocks import Stage
from jaxconv.calibration.statistics import Observed
from jaxconv.calibration.taps import Chunks, Pass, output_of
from jaxconv.engine.devices import release_memory
from jaxconv_kernels.gptq import Curvature, corrected, factorize, regularize, solve
from jaxconv_kernels.moments import add_products

# Correlations measured on a little text are partly chance. Believing them all costs a tenth.
_LEAST_SHRINKAGE = 0.25
_DAMPINGS = (0.005, 0.05, 0.5, 5.0)


@dataclass(frozen=True)
class Feedback:
    curvature: Curvature
    correction: Array
    """To add to an output stage's weights, or else to multiply the weights by and add."""
    is_output: bool

    def target(self, weights: Array, start: int) -> Array:
        """What to round in place of the rows from `start` on."""
        if self.is_output:
            return weights + self.correction[start : start + len(weights)]
        return corrected(weights, self.correction)


def _one_lapack_thread() -> AbstractContextManager[object]:
    """With more it factorizes in another order, so that results would depend on the cores."""
    import scipy.linalg  # noqa: F401  (loads the LAPACK that JAX calls)

    limit: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limit


def measure_feedback(
    stage: Stage,
    quantized: Pass,
    original: Chunks,
    observed: Mapping[Stage, Observed],
    factors: Array | None,
    tokens: int,
) -> Feedback | None:
    """`original` is the unquantized block's input. `factors` have been folded into the stage.

    Gives None if the inputs are not finite.
    """
    block, own = quantized.block, observed[stage]
    branches = [s for s in block.stages()[: block.stages().index(stage) + 1] if s.is_output]
    branches = (branches if block.adds_to_input else [stage]) if stage.is_output else []
    columns, inputs = len(own.squares), []
    moments, misses = jnp.zeros((columns, columns)), jnp.zeros((own.values[0].shape[-1], columns))
    names = (stage.name, *(output_of(branch.name) for branch in branches))
    for index, seen in enumerate(quantized.values(*names)):
        x, share = seen[stage.name], own.shares[index]
        if stage.is_output:
            inputs.append(x.astype(jnp.bfloat16))
            miss = (
                original[index] - quantized.chunks[index] if block.adds_to_input else jnp.zeros(())
            )
            for branch in branches:
                miss += observed[branch].values[index] - seen[output_of(branch.name)]
        else:
            miss = own.values[index] / (1 if factors is None else factors) - x
        moments = add_products(moments, x, x, share)
        misses = add_products(misses, miss, x, share).block_until_ready()
    if inputs:  # nothing that they depend on will change again
        quantized.known[stage.name] = inputs

    release_memory()
    shrinkage = max(columns / (columns + tokens / 2), _LEAST_SHRINKAGE)
    for damping in _DAMPINGS:
        moments = regularize(moments, shrinkage if damping == _DAMPINGS[0] else 0, damping)
        with _one_lapack_thread():
            curvature = factorize(moments)
        if jnp.isfinite(jnp.diag(curvature.root)).all():
            return Feedback(curvature, solve(curvature, misses * (1 - shrinkage)), stage.is_output)
    return None
