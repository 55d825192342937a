"""Choosing the device that kernels run on, and looking after its memory."""

import ctypes
from typing import Any

import jax

from jaxconv.errors import JaxconvError

_EXTRAS = {"cpu": None, "gpu": "cuda", "tpu": "tpu"}


def find_device(kind: str) -> Any:
    if kind == "auto":
        return jax.local_devices()[0]
    if kind not in _EXTRAS:
        raise JaxconvError(f"`device` must be auto, cpu, gpu or tpu, not {kind!r}")
    try:
        return jax.local_devices(backend=kind)[0]
    except RuntimeError:
        hint = f"; install jaxconv with its `{_EXTRAS[kind]}` extra" if _EXTRAS[kind] else ""
        raise JaxconvError(f"JAX finds no {kind.upper()}{hint}") from None


def release_memory() -> None:
    """glibc keeps what arrays have freed, in a heap for each thread. That adds up to gigabytes."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
