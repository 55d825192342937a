"""Control over which steps XLA fuses into one loop on a CPU.

Left alone it fuses everything: it redoes per-block arithmetic for every weight, and indexes across
reshapes with divisions that stop the loop from vectorizing. That costs a factor of ten.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax

Tree = TypeVar("Tree")


def materialize(values: Tree) -> Tree:
    """End the current loop and store `values`, under `jit` below. Accelerators fuse on."""
    stored: Tree = lax.platform_dependent(
        values, cpu=lax.optimization_barrier, default=lambda same: same
    )
    return stored


def jit(function: Callable[..., Any], platform: str) -> Any:
    """`jax.jit`, keeping barriers on a CPU, where XLA otherwise drops them before it fuses."""
    options = {"xla_disable_hlo_passes": "cse_barrier_expander"} if platform == "cpu" else None
    return jax.jit(function, compiler_options=options)
