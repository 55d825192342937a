"""Bringing lazy tensors into JAX, a bounded number of rows at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxconv.environment import usable_cores
from jaxconv.errors import JaxconvError
from jaxconv.model.model import Modules, not_finite
from jaxconv.model.tensor import Decoder, Tensor, aligned_bytes
from jaxconv_kernels import fusion
from jaxconv_kernels.quantized import dense

# An accelerator takes as long over a column of few rows as over one of many.
CHUNK_WEIGHTS = {"cpu": 2**23, "gpu": 2**26, "tpu": 2**26}
_MOST_READERS = 8


def current_device() -> Any:
    """Where new arrays go."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def load(
    tensor: Tensor, start: int = 0, stop: int | None = None, dtype: str = "float32"
) -> jax.Array:
    """Rows `start` to `stop`."""
    planes = tensor.read(start, tensor.rows if stop is None else stop)
    if tensor.dtype == dtype:
        return jnp.asarray(jax.device_put(planes[0].reshape(-1, *tensor.shape[1:]), may_alias=True))
    values: jax.Array = _decode(tensor.decoder, tensor.shape[1:], dtype, current_device().platform)(
        *planes
    )
    return values


def load_stacked(tensors: Sequence[Tensor], dtype: str) -> jax.Array:
    """Tensors of one shape, as `unstacked` takes them. What needs no decoding is read in place."""
    first = tensors[0]
    items = aligned_bytes(len(tensors) * first.size * np.dtype(dtype).itemsize)
    items = items.reshape(len(tensors), -1)
    with ThreadPoolExecutor(min(usable_cores(), _MOST_READERS)) as pool:
        reads = []
        for tensor, item in zip(tensors, items, strict=True):
            if tensor.dtype == dtype:
                reads.append(pool.submit(tensor.planes[0].read, 0, tensor.rows, item))
            else:
                item.view(dtype)[:] = np.asarray(load(tensor, dtype=dtype)).ravel()
        for read in reads:
            read.result()
    stack = items.view("uint16" if dtype == "bfloat16" else dtype).reshape(-1, *first.shape)
    return jnp.asarray(jax.device_put(stack, may_alias=True))


def row_ranges(tensor: Tensor) -> Iterator[tuple[int, int]]:
    step = max(CHUNK_WEIGHTS[current_device().platform] // tensor.columns // 8, 1) * 8
    for start in range(0, tensor.rows, step):
        yield start, min(start + step, tensor.rows)


def refuse_not_finite(model: Modules, overflowing: str) -> NoReturn:
    """Explain a result that is not finite: by a tensor that is not, or else by an overflow."""
    for tensor in (*model.weights.values(), *model.biases.values()):
        if not all(jnp.isfinite(load(tensor, *rows)).all() for rows in row_ranges(tensor)):
            raise not_finite(tensor)
    if current_device().platform != "cpu":
        raise device_fault(f"values that are not finite for {overflowing}")
    raise JaxconvError(f"{overflowing} overflow float32")


def device_fault(result: str) -> JaxconvError:
    return JaxconvError(
        f"the {current_device().device_kind} gave {result}; "
        "the same command goes on from the last finished layer, or use --device cpu"
    )


@lru_cache(maxsize=256)
def _decode(decoder: Decoder, row_shape: tuple[int, ...], dtype: str, platform: str) -> Any:
    def decode(*planes: jax.Array) -> jax.Array:
        return dense(decoder(*planes)).astype(dtype).reshape(-1, *row_shape)

    return fusion.jit(decode, platform)
