"""Calibrating a model for some tasks at once, a layer at a time."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxconv.calibration.layers import Job, calibrate_head, calibrate_layer
from jaxconv.calibration.overlap import writing_behind
from jaxconv.calibration.results import Arrays, Calibrated, Results
from jaxconv.calibration.spool import Spool
from jaxconv.calibration.taps import Chunks
from jaxconv.calibration.task import Task
from jaxconv.calibration.text import whole_step
from jaxconv.model.model import Model
from jaxconv.model.parameters import embedded

_CHUNK_TOKENS = 1024
_STATE = "state"


def calibrate(
    model: Model,
    tokens: NDArray[np.int32],
    tasks: Sequence[Task],
    spool: Spool,
    progress: Callable[[int, int], None],
) -> list[Calibrated]:
    """`spool` must be given the model, the tokens and the tasks."""
    started, layers = time.perf_counter(), len(model.architecture.layers)
    done, stream, streams = _resume(spool) if spool.has(_STATE) else _begin(model, tokens, tasks)
    jobs = [Job(task, Results(model), streams.get(number)) for number, task in enumerate(tasks)]
    del streams
    step = whole_step(model, tokens)
    with writing_behind() as start:
        for index in range(done, layers + 1):
            progress(index, layers + 1)
            if index < layers:
                stream = calibrate_layer(model, index, stream, step, jobs)
            else:
                calibrate_head(model, stream, step, jobs)
            results = [job.results.arrays for job in jobs]
            start(partial(_save, spool, index, results, _state(index + 1, stream, jobs)))
            for job in jobs:
                job.results = Results(model)

    shared = time.perf_counter() - started - sum(job.seconds for job in jobs)
    outcomes = []
    for number, job in enumerate(jobs):
        files = (spool.tensors(f"{number}-{index}") for index in range(layers + 1))
        saved = {name: tensor for tensors in files for name, tensor in tensors.items()}
        outcomes.append(Calibrated(job.task, saved, shared + job.seconds, min(done, layers)))
    return outcomes


def _state(done: int, stream: Chunks, jobs: Sequence[Job]) -> Arrays:
    following = {str(n): np.stack(job.stream) for n, job in enumerate(jobs) if job.stream}
    return {"done": np.array([done]), "original": np.stack(stream)} | following


def _save(spool: Spool, index: int, results: Sequence[Arrays], state: Arrays) -> None:
    for number, arrays in enumerate(results):
        spool.save(f"{number}-{index}", arrays)
        arrays.clear()
    spool.save(_STATE, state)


_State = tuple[int, Chunks, dict[int, Chunks]]


def _begin(model: Model, tokens: NDArray[np.int32], tasks: Sequence[Task]) -> _State:
    count, most = len(tokens), max(_CHUNK_TOKENS // tokens.shape[1], 1)
    size = max(n for n in range(1, most + 1) if count % n == 0)
    stream = [embedded(model, ids) for ids in np.split(tokens, count // size)]
    return 0, stream, {number: stream for number, task in enumerate(tasks) if task.follows}


def _resume(spool: Spool) -> _State:
    arrays = spool.arrays(_STATE)
    done = int(arrays.pop("done")[0])
    streams: dict[str, Chunks] = {name: list(map(jnp.asarray, a)) for name, a in arrays.items()}
    return done, streams.pop("original"), {int(name): s for name, s in streams.items()}
