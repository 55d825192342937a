"""Rounding and packing on a GPU, beside a copy and beside eager PyTorch on the same card."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch

from bench import harness
from jaxconv.engine.devices import find_devices
from jaxconv.engine.threads import TILE_WEIGHTS
from jaxconv.model.tensor import Tensor
from jaxconv.scheme import Scheme
from jaxconv.targets.gguf.types import SCHEMES, encoding
from jaxconv.targets.mnn.records import BlockEncoder
from jaxconv_kernels import fusion

_LAUNCHES, _ROUNDS = 20, 5


def in_pytorch(blocks: torch.Tensor, bits: int) -> tuple[torch.Tensor, torch.Tensor]:
    values, top = blocks.float(), 2**bits - 1
    low, high = torch.aminmax(values, dim=-1, keepdim=True)
    scale = (high - low) / top
    fields = values.sub_(low).div_(scale).round_().clamp_(0, top).to(torch.uint8)
    packed = fields[:, ::2] << 4 | fields[:, 1::2] if bits == 4 else fields
    return packed, torch.cat([low, scale], 1).half()


def seconds(launch: Callable[[], Any], wait: Callable[[Any], object]) -> float:
    def round_of_launches() -> float:
        started = time.perf_counter()
        for _ in range(_LAUNCHES):
            result = launch()
        wait(result)
        return (time.perf_counter() - started) / _LAUNCHES

    wait(launch())
    return statistics.median(round_of_launches() for _ in range(_ROUNDS))


def rows(count: int) -> Iterator[list[str]]:
    """Bandwidth counts the bytes that must be read and written."""
    ours = jax.random.normal(jax.random.key(0), (count // 64, 64), jnp.bfloat16)
    theirs = torch.randn(ours.shape, dtype=torch.bfloat16, device="cuda")
    in_torch = partial(seconds, wait=lambda _: torch.cuda.synchronize())
    copying = 4 * count / in_torch(partial(torch.empty_like(theirs).copy_, theirs))
    yield [f"{count:,}", "Device-to-device copy", "", f"{copying / 1e9:.0f} GB/s", "", ""]
    encoders: dict[str, Any] = {
        f"MNN, {b} bits": BlockEncoder(Scheme(b, 64), 64) for b in (4, 8, 3)
    }
    encoders["GGUF, Q4_K"] = encoding(Tensor("", (), ()), SCHEMES["Q4_K"], "rtn")[1]
    for name, encoder in encoders.items():
        kernel, given = fusion.jit(encoder.__call__, "gpu"), ours.reshape(-1, encoder.span)
        own = seconds(partial(kernel, given), jax.block_until_ready)
        rate, peer = (2 * count + sum(encoder.sizes(count))) / own, ""
        if name.endswith(("4 bits", "8 bits")):
            peer = f"{in_torch(partial(in_pytorch, theirs, encoder.scheme.bits)) / own:.1f}x"
        yield [
            f"{count:,}",
            name,
            f"{own * 1e3:.2f} ms",
            f"{rate / 1e9:.0f} GB/s",
            f"{rate / copying:.0%}",
            peer,
        ]


if __name__ == "__main__":
    print(find_devices("gpu")[0].device_kind, "with JAX", jax.__version__)
    harness.print_table(
        ["Weights", "Kernel", "Time", "Bandwidth", "Of a copy's", "Speed over PyTorch"],
        (row for count in (2**30, TILE_WEIGHTS["gpu"]) for row in rows(count)),
    )
