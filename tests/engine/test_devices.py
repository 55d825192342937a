"""Several devices give the bytes of one, and every kernel lowers for accelerators."""

import os
import subprocess
import sys
from functools import partial

import gguf
import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, use_abstract_mesh

import jaxconv
from jaxconv.api.order import Order
from jaxconv.api.writing import Writing
from jaxconv.calibration import fitting, sensitivity, taps
from jaxconv.calibration.blocks import Block
from jaxconv.engine.threads import TILE_WEIGHTS
from jaxconv.engine.tiles import cut
from jaxconv.engine.worker import trace_kernel
from jaxconv.model import runner
from jaxconv.model.binding import bind
from jaxconv.model.jax_ops import JaxOps, Step
from jaxconv.model.parameters import layer_parameters
from jaxconv.scheme import Scheme
from jaxconv.sources.folder import read_folder
from jaxconv.sources.gguf.tensors import BLOCK_TYPES
from jaxconv_kernels import balancing, errors, gptq, moments, one_pass, sampling
from tests.support.adapters import Tuned
from tests.support.cases import BUILDERS
from tests.support.gguf_files import write_gguf
from tests.support.models import Tiny
from tests.support.program import contents, run_jaxconv
from tests.support.quantized import write_awq, write_gptq

SCHEMES = [
    *({"bits": bits} for bits in (3, 4, 8, 16)),
    {"sym": True, "block": 0, "bits": 5},
    {"method": "hqq"},
    *({"to": "gguf", "type": kind} for kind in ("q4_0", "q5_1", "q8_0", "q4_k_m", "q5_k_m")),
    *({"to": "onnx", "bits": bits} for bits in (4, 8)),
    *({"to": "trtllm", "bits": bits, "sm": 80, "tp": 2} for bits in (4, 8, 16)),
]
PLATFORMS = {"gpu": "cuda", "tpu": "tpu"}


def lower(function, *arguments, platforms=("cuda", "tpu")):
    # Triton's call is not among those that JAX promises to keep stable in a saved export.
    unstable = [jax.export.DisabledSafetyCheck.custom_call("__gpu$xla.gpu.triton")]
    exported = jax.export.export(function, platforms=platforms, disabled_checks=unstable)(
        *arguments
    )
    assert exported.platforms == platforms and exported.mlir_module_serialized
    return exported


def tile_kernels(source, platform, **options):
    order = Order.parse(source, source.parent / "never", **options)
    jobs = Writing.plan(order, order.open()).draft.planned.plan.jobs
    return {tile.kernel for tile in cut(jobs, TILE_WEIGHTS[platform])}


def lower_tile(kernel, platform):
    function, shapes = trace_kernel(kernel, platform)
    # From JAX 0.11 on, Pallas has to be told of a card.
    card = AbstractDevice("NVIDIA H100", None, "gpu") if platform == "gpu" else None
    with use_abstract_mesh(AbstractMesh((), (), abstract_device=card)):
        return lower(function, *shapes, platforms=(PLATFORMS[platform],))


def test_virtual_devices_all_work_and_change_no_byte(llama, tmp_path, out):
    jaxconv.convert(llama.folder, tmp_path / "one")
    spying = """
from jaxconv.engine import threads, worker
import jax
threads.TILE_WEIGHTS["cpu"], original = 4096, worker.Worker.run
def run(self, *arguments):
    result = original(self, *arguments)
    print(*jax.tree.leaves(self._function.output_shardings)[0].device_set, flush=True)
    return result
worker.Worker.run = run
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    done = run_jaxconv(
        "convert", llama.folder, "-o", out, "--quiet", before=spying, env=environment
    )
    assert done.returncode == 0, done.stderr
    assert all(f":{device}" in done.stdout or f"_{device}" in done.stdout for device in range(4))
    assert contents(out) == contents(tmp_path / "one")


def test_calibration_gives_the_same_bytes_on_one_core(tmp_path):
    """At a width for which LAPACK would use threads."""
    tiny = Tiny.build("llama", tmp_path / "source", num_hidden_layers=1, intermediate_size=512)
    (text := tmp_path / "text.txt").write_text("The cat and the dog. " * 200)
    for name, cores in (("all", "range(os.cpu_count())"), ("one", "[0]")):
        before = f"import os; os.sched_setaffinity(0, {cores})"
        arguments = ["-o", tmp_path / name, "--method", "gptq", "--calib", text, "--head-bits", 16]
        done = run_jaxconv("convert", tiny.folder, *arguments, before=before)
        assert done.returncode == 0, done.stderr
    assert contents(tmp_path / "all") == contents(tmp_path / "one")


def test_long_sums_give_the_same_bits_with_any_number_of_threads():
    """At sizes that XLA would share out. Each thread count needs a process."""
    program = """
import zlib, numpy as np
from jaxconv_kernels import low_rank, moments, products
draw = lambda *shape: np.random.default_rng(0).normal(size=shape).astype("f4")
x, long = draw(1024, 576), draw(8, 65536)
for result in (
    moments.add_products(np.zeros((576, 576), "f4"), x, x, x[:, :1]),
    moments.add_squares(x[0], x, x[:, :1]),
    low_rank.squared_norms(x, 0),
    low_rank.squared_norms(long, 1),
    products.mean(long.ravel()),
):
    print(zlib.crc32(np.asarray(result).tobytes()))
"""
    one, many = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PJRT_NPROC": n})
        for n in ("1", "16")
    )
    assert len(one.split()) == 5 and one == many


@pytest.mark.parametrize("platform", PLATFORMS)
def test_tile_kernels_lower(platform, tmp_path):
    tiny = Tiny.build("llama", tmp_path / "floats", hidden_size=256, num_hidden_layers=1)
    orders = [(tiny.folder, options) for options in SCHEMES]
    orders += [
        (tiny.folder, {"lora": Tuned.build(tiny.model, tmp_path / "a", use_dora=True).folder})
    ]
    scattered = partial(write_gptq, bits=3, sym=False, version=2, shuffled=True, desc_act=True)
    for number, write in enumerate((write_gptq, scattered, write_awq)):
        write(source := tiny.copy(tmp_path / str(number)))
        orders += [(source, {}), (source, {"bits": 2})]
    orders += [
        (
            write_gguf(tiny.folder, tmp_path / "g", kind=gguf.GGMLQuantizationType.Q8_0),
            {"to": "gguf"},
        )
    ]
    orders += [(jaxconv.convert(tiny.folder, tmp_path / "mnn", bits=5).output, {"bits": 4})]
    kernels = {k for source, options in orders for k in tile_kernels(source, platform, **options)}
    assert len(kernels) > 35
    for kernel in kernels:
        lower_tile(kernel, platform)


def test_a_gpu_rounds_with_pallas_or_without(llama, monkeypatch):
    def uses_triton():
        modules = (lower_tile(k, "gpu").mlir_module() for k in tile_kernels(llama.folder, "gpu"))
        return any("__gpu$xla.gpu.triton" in module for module in modules)

    assert uses_triton() == one_pass.available()
    monkeypatch.setitem(sys.modules, "jax.experimental.pallas.triton", None)
    assert not uses_triton()


@pytest.mark.parametrize(
    ("given", "device", "started"),
    [("cuda", "auto", "cuda,cpu"), ("cpu,tpu", "auto", "cpu,tpu"), ("cuda", "cpu", "cpu")],
)
def test_the_platforms_that_jax_is_to_start(llama, out, given, device, started):
    """An accelerator is checked against the CPU, and the CPU needs no accelerator."""
    telling = """
import os, jaxconv
jaxconv.convert = lambda *_, **__: os._exit(print(os.environ["JAX_PLATFORMS"], flush=True) or 0)
"""
    arguments, environment = ["-o", out, "--device", device], os.environ | {"JAX_PLATFORMS": given}
    done = run_jaxconv("convert", llama.folder, *arguments, before=telling, env=environment)
    assert done.stdout.strip() == started, done.stderr


@pytest.mark.parametrize("kind", BLOCK_TYPES.values(), ids=lambda kind: kind.name)
def test_ggml_decoders_lower(kind):
    lower(jax.jit(lambda rows: kind(rows).dequantize()), jnp.zeros((8, kind.size), jnp.uint16))


def test_calibration_kernels_lower():
    weights, square, vector = jnp.zeros((8, 256)), jnp.zeros((256, 256)), jnp.zeros(256)
    curvature, shares = gptq.Curvature(square, jnp.arange(256), square), jnp.zeros((8, 1))
    for platform, name in PLATFORMS.items():
        for grid in ("free", "zero point", "nested"):
            fit = fitting._kernel(Scheme(4, 32, grid=grid), platform)
            lower(fit, weights, vector, curvature, platforms=(name,))
        awq = fitting._awq_kernel(Scheme(4, 32), platform)
        lower(awq, weights, square, curvature.order, platforms=(name,))
    for function, *arguments in [
        (jax.jit(balancing.balancing_factors), weights, vector, curvature.order),
        (gptq.regularize, square, 0.1, 0.1),
        (gptq._reordered, square, curvature.order),
        (gptq._cholesky, square),
        (gptq.solve, curvature, weights),
        (gptq.corrected, weights, square),
        (moments.add_products, square, weights, weights, shares),
        (moments.add_squares, vector, weights, shares),
        (moments.relative_to, shares, weights),
        (sampling.draw, weights, shares[:, 0], 1.0),
        (errors.squared_error, weights, weights),
        (errors.token_losses, weights, weights, jnp.arange(8)),
    ]:
        lower(function, *arguments)


@pytest.mark.parametrize("case", ["qwen3_moe", "gemma2", "baichuan_alibi"])
def test_layers_lower(case, tmp_path):
    model = bind(read_folder(BUILDERS[case](tmp_path).folder))
    layer, parameters = model.architecture.layers[0], layer_parameters(model, 0)
    x, step = jnp.zeros((2, 8, model.architecture.hidden)), Step.first(8)
    cache = runner.Runner(model, dtype="bfloat16").cache(2, 16).layers[0]
    lower(runner._layer, JaxOps, layer, parameters, x, step, cache)
    lower(taps._tap, Block(layer), (taps.RESULT,), parameters, x, step, {})
    lower(sensitivity._backward, layer, parameters, x, step, x)
