"""Running a block to see the values inside it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxconv.calibration.blocks import Block
from jaxconv.families.architecture import Experts
from jaxconv.model.jax_ops import EXPERTS, JaxOps, Parameters, Step
from jaxconv.model.ops import Ops
from jaxconv_kernels.fusion import repeatable

Chunks = Sequence[Array]
"""Values for all the text, as [sequences, tokens, channels] a few sequences at a time."""
Values = dict[str, Array]
"""A module's name stands for its input. See also `output_of`, `EXPERTS` and `RESULT`."""
RESULT = "result"


def output_of(module: str) -> str:
    return f"{module} output"


@dataclass
class Pass:
    """A block applied to some text. Only what leads to the values asked for is computed."""

    block: Block
    parameters: Parameters
    chunks: Chunks
    step: Step
    known: dict[str, Chunks] = field(default_factory=dict)
    """Inputs of modules, and the experts' output, to use instead of computing them."""

    def values(self, *names: str) -> Iterator[Values]:
        for index, chunk in enumerate(self.chunks):
            known = {name: chunks[index] for name, chunks in self.known.items()}
            yield jax.block_until_ready(
                _tap(self.block, names, self.parameters, chunk, self.step, known)
            )

    def value(self, name: str) -> list[Array]:
        return [values[name] for values in self.values(name)]


@dataclass
class _TappedOps(JaxOps):
    values: Values = field(default_factory=dict)

    def linear(self, x: Array, module: str) -> Array:
        x = self.values.setdefault(module, x)
        if module not in self.parameters:  # a head is too large to load, and nothing follows it
            return x
        return self.values.setdefault(output_of(module), super().linear(x, module))

    def experts(
        self, x: Array, scores: Array, experts: Experts, run: Callable[[Ops[Array], Array], Array]
    ) -> Array:
        return self.values.get(EXPERTS, jnp.zeros_like(x))


@partial(repeatable, static_argnums=(0, 1))
def _tap(
    block: Block, names: Sequence[str], parameters: Parameters, x: Array, step: Step, known: Values
) -> Values:
    ops = _TappedOps(parameters, step, values={n: v.astype(x.dtype) for n, v in known.items()})
    ops.values[RESULT] = block.run(ops, x)
    return {name: ops.values[name] for name in names}
