"""Taking the text through one layer, or to the head, and quantizing it for each task."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxconv.calibration.blocks import Block
from jaxconv.calibration.experts import Mixture, routes
from jaxconv.calibration.fitting import Fitting
from jaxconv.calibration.results import Results
from jaxconv.calibration.statistics import observe
from jaxconv.calibration.taps import RESULT, Chunks, Pass, output_of
from jaxconv.calibration.task import Task
from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Experts
from jaxconv.model.jax_ops import Step
from jaxconv.model.loading import refuse_not_finite
from jaxconv.model.model import Model
from jaxconv.model.parameters import module_parameters, shared_parameters


@dataclass
class Job:
    task: Task
    results: Results
    stream: Chunks | None
    """The quantized model's values, if the task follows them."""
    seconds: float = 0.0
    """Spent on this job alone."""

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


def calibrate_layer(
    model: Model,
    index: int,
    stream: Chunks,
    step: Step,
    jobs: Sequence[Job],
) -> Chunks:
    """Gives the unquantized layer's output, and moves each job's stream on."""
    layer, scope = model.architecture.layers[index], parts.layer_scope(index)
    original = Pass(Block(layer), shared_parameters(model, index), stream, step)
    streams = [job.stream for job in jobs]
    result, passes = _calibrate(model, scope.__add__, original, None, jobs, streams)
    if isinstance(layer.mlp, Experts):
        _calibrate_experts(model, scope, layer.mlp, original, jobs, passes)
        result = original.value(RESULT)
    for job, following in zip(jobs, passes, strict=True):
        with job.timed():
            job.stream = following.value(RESULT) if following else None
    return result


def calibrate_head(model: Model, stream: Chunks, step: Step, jobs: Sequence[Job]) -> None:
    parameters = {parts.FINAL_NORM: module_parameters(model, parts.FINAL_NORM)}
    original = Pass(Block(model.architecture.norm), parameters, stream, step)
    _calibrate(model, str, original, None, jobs, [job.stream for job in jobs])


def _calibrate(
    model: Model,
    name: Callable[[str], str],
    original: Pass,
    shares: Chunks | None,
    jobs: Sequence[Job],
    streams: Sequence[Chunks | None],
) -> tuple[Chunks, list[Pass | None]]:
    shares = shares or [jnp.ones((*chunk.shape[:-1], 1)) for chunk in original.chunks]
    tokens = int(np.count_nonzero(np.stack(shares)))
    products = any(job.task.method == "awq" for job in jobs)
    observed, result = observe(original, shares, products=products, values=any(streams))
    for stage, seen in observed.items():
        if not np.isfinite(seen.squares).all():
            refuse_not_finite(model, f"the inputs of {name(stage.name)}")
    passes = []
    for job, stream in zip(jobs, streams, strict=True):
        with job.timed():
            fitting = Fitting(model, job.task, name, original, observed, tokens, job.results)
            passes.append(fitting.run(stream if tokens else None))
    return result, passes


def _calibrate_experts(
    model: Model,
    scope: str,
    experts: Experts,
    original: Pass,
    jobs: Sequence[Job],
    passes: Sequence[Pass | None],
) -> None:
    """Every stream takes the unquantized model's routes, so that their tokens line up."""
    base = Mixture(original)
    mixtures = [Mixture(layer) if layer else None for layer in passes]
    modules = [module.name for module in experts.mlp.modules(model.architecture.hidden)]
    for expert, route in enumerate(routes(original.value(output_of(parts.ROUTER)), experts)):
        names = {module: scope + parts.expert_module(expert, module) for module in modules}
        parameters = {module: module_parameters(model, name) for module, name in names.items()}
        own = Pass(Block(experts.mlp), parameters, base.gather(route), original.step)
        streams = [mixture.gather(route) if mixture else None for mixture in mixtures]
        result, fitted = _calibrate(model, names.__getitem__, own, route.shares(), jobs, streams)
        base.add(route, result)
        for job, mixture, following in zip(jobs, mixtures, fitted, strict=True):
            if mixture and following:
                mixture.add(route, following.value(RESULT))
            if not route.count and names[parts.DOWN] in job.task.schemes:
                job.results.mark(names[parts.DOWN], "unreached")
    for mixture in filter(None, [base, *mixtures]):
        mixture.finish()
