"""Choosing the devices that kernels run on, and looking after their memory."""

import ctypes
import os
from typing import Any

import jax

from jaxconv.errors import JaxconvError, install_advice

_EXTRAS = {"cpu": None, "gpu": "cuda", "tpu": "tpu"}


def find_devices(kind: str) -> list[Any]:
    """All of that kind on this machine. `auto` takes accelerators if JAX has any."""
    # Or the first process takes most of a card. It counts only if JAX has not been used yet.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "cpu" not in (platforms := jax.config.values["jax_platforms"] or "cpu"):
        raise JaxconvError(
            f"an accelerator's results are checked on the CPU; set JAX_PLATFORMS={platforms},cpu"
        )
    if kind == "auto":
        return list(jax.local_devices())
    if kind not in _EXTRAS:
        raise JaxconvError(f"`device` must be auto, cpu, gpu or tpu, not {kind!r}")
    try:
        return list(jax.local_devices(backend=kind))
    except RuntimeError:
        hint = f"; {install_advice(extra)}" if (extra := _EXTRAS[kind]) else ""
        raise JaxconvError(f"JAX finds no {kind.upper()}{hint}") from None


def release_memory() -> None:
    """glibc keeps what arrays have freed, in a heap for each thread. That adds up to gigabytes."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
