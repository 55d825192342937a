"""How much KL divergence each matrix's rounding errors cause.

For small errors that is half the mean square of their first-order effect on the likelihood of
tokens drawn from the model. One pass forward and one back, a layer at a time, give it for all.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconv.calibration.text import Tokens, whole_step
from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Architecture, Layer
from jaxconv.model import forward
from jaxconv.model.jax_ops import EXPERTS, JaxOps, Parameters, Step
from jaxconv.model.loading import row_ranges
from jaxconv.model.model import Model
from jaxconv.model.parameters import embedded, head_parameters, layer_parameters
from jaxconv.model.runner import Runner, whole_layer
from jaxconv_kernels.errors import rounding_errors
from jaxconv_kernels.fusion import repeatable
from jaxconv_kernels.products import product
from jaxconv_kernels.sampling import draw

REFERENCE_BITS = 4
_SEQUENCES = 16


def group_of(module: str) -> str:
    """A pattern for the module. A layer's experts are measured together."""
    before, found, after = module.partition(f".{EXPERTS}.")
    return f"{before}{found}*.{after.partition('.')[2]}" if found else module


def sensitivities(
    model: Model, tokens: Tokens, progress: Callable[[int, int], None]
) -> dict[str, float]:
    """By group, in nats a token at `REFERENCE_BITS`."""
    layers, tokens = model.architecture.layers, tokens[:_SEQUENCES]
    step, found = whole_step(model, tokens), defaultdict[str, float](float)
    streams = [[embedded(model, ids[None]) for ids in tokens]]
    for index, layer in enumerate(layers):
        progress(index, 4 * len(layers))
        parameters = layer_parameters(model, index)
        outputs = [whole_layer(layer, parameters, x, step) for x in streams[-1]]
        streams.append(jax.block_until_ready(outputs))

    slopes = []
    for seed, x in enumerate(streams.pop()):
        slope, squares = _from_head(model, x, step, seed)
        slopes.append(slope)
        found[parts.HEAD] += squares
    for index, layer in reversed(list(enumerate(layers))):
        progress(4 * len(layers) - 3 * (index + 1), 4 * len(layers))
        parameters = layer_parameters(model, index)
        for number, x in enumerate(streams.pop()):
            slopes[number], named = _backward(layer, parameters, x, step, slopes[number])
            for module, value in named.items():
                found[group_of(parts.layer_scope(index) + module)] += float(value)
    return {group: value / 2 / tokens.size for group, value in found.items()}


def _from_head(model: Model, x: Array, step: Step, seed: int) -> tuple[Array, float]:
    logits = Runner(model, stream=True).scores(x)
    drawn = draw(logits, np.random.default_rng(seed).random(x.shape[:-1], np.float32), 1.0)
    slopes = jax.nn.softmax(logits) - jax.nn.one_hot(drawn, logits.shape[-1])
    outer = replace(model.architecture, layers=model.architecture.layers[-1:])
    total, squares = jnp.zeros_like(x), 0.0
    for start, stop in row_ranges(model.weights[parts.HEAD]):
        parameters = head_parameters(model, start, stop)
        slope, named = _backward(outer, parameters, x, step, slopes[..., start:stop])
        total, squares = total + slope, squares + float(named[parts.HEAD])
    return total, squares


@partial(repeatable, static_argnums=0)
def _backward(
    part: Layer | Architecture, parameters: Parameters, x: Array, step: Step, slope: Array
) -> tuple[Array, dict[str, Array]]:
    """The slope at the input, and each matrix's sum of squared effects."""

    def run(x: Array, meters: dict[str, Array]) -> Array:
        ops = _MeteredOps(parameters, step, meters=meters)
        if isinstance(part, Layer):
            return forward.decoder_layer(ops, part, x)
        return forward.logits(ops, part, x)

    experts = list(parameters.get(EXPERTS, ()))
    matrices = [m for m, own in parameters.items() if m != EXPERTS and own["weight"].ndim == 2]
    slope, sums = jax.vjp(run, x, dict.fromkeys(matrices + experts, jnp.zeros(())))[1](slope)
    return slope, {parts.expert_module(0, m) if m in experts else m: v for m, v in sums.items()}


@dataclass(kw_only=True)
class _MeteredOps(JaxOps):
    meters: dict[str, Array]

    def linear(self, x: Array, module: str) -> Array:
        errors = rounding_errors(self.parameters[module]["weight"], REFERENCE_BITS)
        change = product("bti,oi->bto", lax.stop_gradient(x), errors)
        metered: Array = _metered(super().linear(x, module), change, self.meters[module])
        return metered


@jax.custom_vjp
def _metered(y: Array, change: Array, meter: Array) -> Array:
    """`y`. The meter's slope is the sum, over tokens, of the squared effect of the change."""
    return y


_metered.defvjp(
    lambda y, change, meter: (y, change),
    lambda change, slope: (slope, None, jnp.square((slope * change).sum(-1)).sum()),
)
