"""No accelerator's kernel is trusted before the CPU has agreed with it."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxconv
from jaxconv.engine.cross_check import check_once


def test_a_kernel_is_checked_until_it_has_passed():
    segment = SimpleNamespace(tensor=SimpleNamespace(name="up"))
    tile, right = SimpleNamespace(kernel=object(), segments=[segment]), np.ones(10, np.uint8)

    def check(run_on):
        check_once(tile, [("file", 0, right)], SimpleNamespace(device_kind="card"), run_on)

    def unreadable(device, keep):
        raise OSError

    with pytest.raises(OSError):
        check(unreadable)
    with pytest.raises(jaxconv.JaxconvError, match="the card and the CPU disagree on tensor up"):
        check(lambda device, keep: keep("file", 0, right * 2))
    check(lambda device, keep: keep("file", 0, right))
    check(unreadable)


@pytest.mark.parametrize("method", ["rtn", "gptq"])
def test_a_program_that_leaves_out_the_cpu_is_refused(llama, out, method):
    jax.devices()  # so that the setting below starts nothing
    before = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", "cuda")
    try:
        with pytest.raises(jaxconv.JaxconvError, match="set JAX_PLATFORMS=cuda,cpu"):
            jaxconv.convert(llama.folder, out, method=method)
    finally:
        jax.config.update("jax_platforms", before)
    assert not out.exists()
