"""Settings that a process of ours makes for itself, and that a library may not make for others."""

import os
from pathlib import Path

from jaxconv.files import user_path


def usable_cores() -> int:
    """A scheduler may have given this process fewer than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def tune_environment() -> None:
    """Before JAX is imported. What the user has chosen stays."""
    cache = user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "jaxconv"
    if _can_write(cache):  # a container's user may have no home, or one that is read-only
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    for name, value in {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "0",
    }.items():
        os.environ.setdefault(name, value)
    if "cpu" not in (platforms := os.environ.get("JAX_PLATFORMS") or "cpu"):
        # An accelerator's results are checked on the CPU. As the last, it is not the default.
        os.environ["JAX_PLATFORMS"] = f"{platforms},cpu"


def leave_accelerators() -> None:
    """Before JAX is imported. It would start every one, which takes seconds and their memory."""
    os.environ["JAX_PLATFORMS"] = "cpu"


def _can_write(folder: Path) -> bool:
    nearest = next(filter(os.path.exists, (folder, *folder.parents)), None)
    return folder.is_absolute() and os.access(f"{nearest}/", os.W_OK)
