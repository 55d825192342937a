"""One model and one text, with everything that is measured on them made at most once."""

import time
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import jax

from jaxconv.calibration import run, sensitivity, text
from jaxconv.calibration.results import Calibrated
from jaxconv.calibration.spool import Spool, prune
from jaxconv.calibration.task import Task
from jaxconv.engine.devices import find_devices
from jaxconv.engine.run import Progress
from jaxconv.model.loading import refuse_not_finite
from jaxconv.model.model import Model
from jaxconv.model.tensor import Tensor
from jaxconv.sources.tokenizer import Tokenizer
from jaxconv.version import __version__

_TOKENS = "tokens"


class Calibrator:
    def __init__(
        self,
        model: Model,
        tokenizer: Tokenizer,
        file: Path | None,
        spool: Spool,
        device: str,
        progress: Progress | None,
    ) -> None:
        """Without a `file`, the model samples its own text."""
        self.sampling_seconds = self.sensitivity_seconds = 0.0
        self._model, self._tokenizer, self._root = model, tokenizer, spool
        self._given = None if file is None else text.file_tokens(file, tokenizer)
        self._device = find_devices(device)[0]
        self._progress = progress or (lambda label, done, total: None)

    @cached_property
    def tokens(self) -> text.Tokens:
        if self._given is not None:
            return self._given
        if not self._spool.has(_TOKENS):
            started, progress = time.perf_counter(), partial(self._progress, "Sampling text")
            with jax.default_device(self._device):
                tokens = text.sampled_tokens(self._model, self._tokenizer, progress)
            self._spool.save(_TOKENS, {_TOKENS: tokens})
            self.sampling_seconds = time.perf_counter() - started
        return self._spool.arrays(_TOKENS)[_TOKENS]

    @cached_property
    def sensitivities(self) -> dict[str, float]:
        tokens, started = self.tokens, time.perf_counter()
        with jax.default_device(self._device):
            progress = partial(self._progress, "Measuring sensitivity")
            found = sensitivity.sensitivities(self._model, tokens, progress)
        if not sum(found.values()) < float("inf"):
            refuse_not_finite(self._model, "the model's activations")
        self.sensitivity_seconds = time.perf_counter() - started
        return found

    def calibrate(self, tasks: Sequence[Task]) -> list[Calibrated]:
        if not tasks:
            return []
        facts = [(task.method, task.schemes, sorted(task.fixed)) for task in tasks]
        spool = self._spool.given(self.tokens.tobytes(), facts)
        prune(spool.folder, (self._spool.key, spool.key))
        with jax.default_device(self._device):
            progress = partial(self._progress, "Calibrating")
            return run.calibrate(self._model, self.tokens, tasks, spool, progress)

    @cached_property
    def _spool(self) -> Spool:
        """Reading every byte takes seconds, and no changed source can pass for the old one."""
        model = self._model
        with ThreadPoolExecutor(8) as pool:
            checksum = list(pool.map(_checksum, (*model.weights.values(), *model.biases.values())))
        words = (self._tokenizer.tokens, self._tokenizer.chat_template)
        return self._root.given(
            __version__, self._device.device_kind, model.architecture, checksum, words
        )


def _checksum(tensor: Tensor) -> int:
    checksum, step = 0, max(2**20 // tensor.columns // 8, 1) * 8
    for start in range(0, tensor.rows, step):
        for plane in tensor.read(start, min(start + step, tensor.rows)):
            checksum = zlib.crc32(plane.view("uint8").data, checksum)
    return checksum
