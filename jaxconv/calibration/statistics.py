"""What the unquantized model shows of a block. Every scheme that is being calibrated shares it."""

from dataclasses import dataclass, field

import jax.numpy as jnp
from jax import Array

from jaxconv.calibration.blocks import Stage
from jaxconv.calibration.taps import RESULT, Chunks, Pass, output_of
from jaxconv_kernels.moments import add_products, add_squares, relative_to


@dataclass
class Observed:
    """One stage's input."""

    squares: Array
    """Each channel's weighted sum of squares."""
    products: Array | None
    """Likewise for every pair of channels."""
    shares: list[Array] = field(default_factory=list)
    """How much each token counts."""
    values: list[Array] = field(default_factory=list)
    """The input itself, or the narrower output if the stage ends a branch."""


def observe(
    original: Pass, shares: Chunks, *, products: bool, values: bool
) -> tuple[dict[Stage, Observed], list[Array]]:
    """The stages, and the block's result. `products` and `values` are kept only if asked for."""
    block, observed, results = original.block, dict[Stage, Observed](), []
    stages = block.stages()
    names = [stage.name for stage in stages] + [output_of(s.name) for s in stages if s.is_output]
    for stream, share, seen in zip(
        original.chunks, shares, original.values(*names, RESULT), strict=True
    ):
        results.append(seen[RESULT])
        for stage in stages:
            x = kept = seen[stage.name]
            weighted = share
            if stage.is_output:
                kept = seen[output_of(stage.name)]
                stream = stream + kept if block.adds_to_input else kept
                weighted = relative_to(share, stream) if block.is_normed else share
            if stage not in observed:
                size = x.shape[-1]
                pairs = jnp.zeros((size, size)) if products else None
                observed[stage] = Observed(jnp.zeros(size), pairs)
            own = observed[stage]
            own.shares.append(weighted)
            own.squares = add_squares(own.squares, x, weighted)
            if own.products is not None:
                own.products = add_products(own.products, x, x, weighted)
            if values:
                own.values.append(kept)
    return observed, results
