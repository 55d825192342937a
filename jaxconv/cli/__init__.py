"""The `jaxconv` program."""

import gc
import io
import os
import signal
import sys

from jaxconv.environment import tune_environment


def main() -> None:
    _tune_process()
    from jaxconv.cli.app import run

    status = run(sys.argv[1:])
    # Every file is closed by now, and taking JAX apart would add a tenth to a small job.
    os._exit(status)


def _tune_process() -> None:
    """Settings that a program may make for itself, and a library may not."""
    gc.set_threshold(1_000_000)  # importing JAX makes many objects and no garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    tune_environment()
    for stream, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):  # a locale may not hold what a model says
            stream.reconfigure(errors=errors)
    if not sys.stderr.isatty() or "--quiet" in sys.argv:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
