"""The `jaxconv` program."""

import gc
import os
import signal
import sys
from pathlib import Path


def main() -> None:
    _tune_process()
    from jaxconv.cli.app import run

    status = run(sys.argv[1:])
    # Every file is closed by now, and taking JAX apart would add a tenth to a small job.
    os._exit(status)


def _tune_process() -> None:
    """Settings that a program may make for itself, and a library may not."""
    gc.set_threshold(200_000)  # importing JAX makes many objects and no garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jaxconv"
    for name, value in {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }.items():
        os.environ.setdefault(name, value)
    if not sys.stderr.isatty() or "--quiet" in sys.argv:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
