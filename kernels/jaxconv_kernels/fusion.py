"""Control over which steps XLA fuses into one loop on a CPU.

Left alone it fuses everything: it redoes per-block arithmetic for every weight, and indexes across
reshapes with divisions that stop the loop from vectorizing. That costs a factor of ten.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

import jax
from jax import lax

Tree = TypeVar("Tree")
Function = TypeVar("Function", bound=Callable[..., Any])

_platform = ContextVar("platform", default="cpu")


def platform() -> str:
    """That for which `jit` below is tracing."""
    return _platform.get()


def materialize(values: Tree) -> Tree:
    """End the current loop and store `values`, under `jit` below. Accelerators fuse on."""
    stored: Tree = lax.platform_dependent(
        values, cpu=lax.optimization_barrier, default=lambda same: same
    )
    return stored


def each(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """`jax.vmap`, but a loop on a CPU, where one item's temporary values fit its caches."""
    result: jax.Array = lax.platform_dependent(
        *arrays,
        cpu=lambda *given: lax.map(lambda item: function(*item), given),
        default=jax.vmap(function),
    )
    return result


def repeatable(function: Function, **options: Any) -> Function:
    """`jax.jit`, with the same results in every run. A GPU would time algorithms and race sums."""
    fixed = {"xla_gpu_exclude_nondeterministic_ops": True, "xla_gpu_autotune_level": 0}
    return cast(Function, jax.jit(function, compiler_options=fixed, **options))


def jit(function: Callable[..., Any], platform: str, *, one_core: bool = False) -> Any:
    """`jax.jit`, keeping barriers on a CPU, where XLA otherwise drops them before it fuses.

    `one_core` is for a caller that has a thread on every core already.
    """

    @wraps(function)
    def placed(*arguments: Any) -> Any:
        token = _platform.set(platform)
        try:
            return function(*arguments)
        finally:
            _platform.reset(token)

    if platform != "cpu":
        return repeatable(placed)
    skipped = ["cse_barrier_expander"] + ["cpu-parallel-task-assigner"] * one_core
    options = {"xla_disable_hlo_passes": ",".join(skipped), "xla_cpu_prefer_vector_width": 512}
    return jax.jit(function, compiler_options=options)
