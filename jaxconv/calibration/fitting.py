"""Quantizing one block's matrices for one scheme."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxconv.calibration.blocks import Stage
from jaxconv.calibration.feedback import Feedback, measure_feedback
from jaxconv.calibration.results import Results
from jaxconv.calibration.statistics import Observed
from jaxconv.calibration.taps import Chunks, Pass
from jaxconv.calibration.task import Task
from jaxconv.engine.devices import release_memory
from jaxconv.model.loading import current_device, device_fault, load, refuse_not_finite, row_ranges
from jaxconv.model.model import Model
from jaxconv.model.rounded import grid_of
from jaxconv.scheme import Scheme
from jaxconv_kernels import fusion
from jaxconv_kernels.balancing import awq_factors, balancing_factors
from jaxconv_kernels.errors import squared_error
from jaxconv_kernels.fusion import repeatable
from jaxconv_kernels.gptq import Curvature, gptq
from jaxconv_kernels.products import mean
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.rounding import round_to_nearest
from jaxconv_kernels.search import search

_SAMPLED_ROWS = 512  # of a stage, to choose its factors by


@dataclass
class Fitting:
    model: Model
    task: Task
    name: Callable[[str], str]
    """From a module's name in the block to its name in the model."""
    original: Pass
    observed: Mapping[Stage, Observed]
    tokens: int
    results: Results
    _rows: dict[str, Array] = field(default_factory=dict)
    _columns: dict[str, Array] = field(default_factory=dict)

    def run(self, stream: Chunks | None) -> Pass | None:
        """`stream` is the block's input in the quantized model, for a method that follows it."""
        stages, parameters = self.original.block.stages(), self.original.parameters
        for stage in stages:
            self._choose_factors(stage)
        following = replace(self.original, parameters={}, chunks=stream or (), known={})
        following.parameters = {
            module: self._fold(module, own) for module, own in parameters.items()
        }
        for stage in stages:
            if modules := [m for m in stage.modules if self.name(m) in self.task.schemes]:
                self._quantize(stage, modules, following if stream else None)
                release_memory()
        return following if stream else None

    def _choose_factors(self, stage: Stage) -> None:
        producer, schemes = stage.producer, self.task.schemes
        if not (self.task.folds and producer and self.tokens):
            return
        is_norm = self.original.parameters[producer]["weight"].ndim == 1
        rewritten = (*stage.modules, *(() if is_norm else (producer,)))
        if any(self.name(m) not in schemes or self.name(m) in self.task.fixed for m in rewritten):
            return
        weights, observed = self._sample(stage), self.observed[stage]
        rows = jnp.asarray(stage.producer_rows(weights.shape[1]))
        if self.task.method == "awq":
            scheme = schemes[self.name(stage.name)]
            factors = _awq_kernel(scheme, current_device().platform)(
                weights, observed.products, rows
            )
        else:
            factors = repeatable(balancing_factors)(weights, observed.squares, rows)
        self._columns |= dict.fromkeys(stage.modules, factors)
        self._rows[producer] = jnp.ones(rows.max() + 1).at[rows].set(1 / factors)

    def _sample(self, stage: Stage) -> Array:
        rows = sum(self.model.weights[self.name(module)].rows for module in stage.modules)
        stride = -(-rows // _SAMPLED_ROWS)
        if stage.name not in self.original.parameters:
            head = self.model.weights[self.name(stage.name)]
            return load(head.take(range(0, rows, stride)))
        return jnp.concatenate(
            [self.original.parameters[m]["weight"][::stride] for m in stage.modules]
        )

    def _fold(self, module: str, own: dict[str, Array]) -> dict[str, Array]:
        """Scale a module's vectors. Matrices are scaled only as far as a later pass needs them."""
        own, rows = dict(own), self._rows.get(module)
        for key, values in own.items():
            if rows is not None and values.ndim == 1:
                own[key] = values * rows
                self.results.add_vector(self.name(module), key, own[key])
        if own["weight"].ndim == 2 and self.task.follows:
            own["weight"] = self._scaled(module, own["weight"])
        return own

    def _scaled(self, module: str, weights: Array, start: int = 0) -> Array:
        if module in self._rows:
            weights *= self._rows[module][start : start + len(weights), None]
        return weights * self._columns[module] if module in self._columns else weights

    def _quantize(self, stage: Stage, modules: list[str], following: Pass | None) -> None:
        factors, feedback = self._columns.get(stage.name), None
        if following:
            inputs, observed = self.original.chunks, self.observed
            feedback = measure_feedback(stage, following, inputs, observed, factors, self.tokens)
            if feedback is None:
                refuse_not_finite(
                    self.model, f"the quantized model's inputs to {self.name(stage.name)}"
                )
            importance = jnp.diag(feedback.curvature.hessian)
        else:
            importance = self.observed[stage].squares / (1 if factors is None else factors**2)
            importance += jnp.where(importance.any(), 1e-3 * mean(importance), 1)
        release_memory()
        for module in modules:
            if module in self._rows or module in self._columns:
                self.results.mark(self.name(module), "folded")
            parts = []
            for start, source, (part, stored) in self._parts(module, importance, feedback):
                parts += [stored] if following and module in following.parameters else []
                error = squared_error(self._unscaled(module, start, stored), source)
                self.results.add_rows(self.name(module), start, part, error)
            if following and parts:
                following.parameters[module]["weight"] = jnp.concatenate(parts)

    def _unscaled(self, module: str, start: int, weights: Array) -> Array:
        return weights / self._scaled(module, jnp.ones_like(weights), start)

    def _parts(
        self, module: str, importance: Array, feedback: Feedback | None
    ) -> Iterator[tuple[int, Array, tuple[Quantized, Array]]]:
        """The first of some rows, and those rows as they were and as they are to be."""
        tensor, scheme = self.model.weights[self.name(module)], self.task.schemes[self.name(module)]
        for start, stop in row_ranges(tensor):
            loaded = self.original.parameters.get(module)  # a head is too large for that
            source = loaded["weight"][start:stop] if loaded else load(tensor, start, stop)
            weights = self._scaled(module, source, start)
            if feedback and not self.task.is_embedding(self.name(module)):
                weights = feedback.target(weights, start)
            curvature = feedback and feedback.curvature
            fit = _kernel(scheme, current_device().platform)
            fitted = jax.block_until_ready(fit(weights, importance, curvature))
            if _is_suspect(scheme) and not _resembles(fitted[1], weights):
                raise device_fault(f"weights for {self.name(module)} that are not the source's")
            yield start, source, fitted


def _is_suspect(scheme: Scheme) -> bool:
    """An accelerator's compiler has ruined sound kernels. Narrower codes are too rough to judge."""
    return current_device().platform != "cpu" and scheme.bits > 2


def _resembles(stored: Array, wanted: Array) -> bool:
    """Whether it is nearer than zeros would be, as random codes are not."""
    error, size = squared_error(stored, wanted)
    return bool(error <= size)


@lru_cache(maxsize=64)
def _kernel(scheme: Scheme, platform: str) -> Any:
    def fit(
        weights: Array, importance: Array, curvature: Curvature | None
    ) -> tuple[Quantized, Array]:
        grid = grid_of(scheme, weights.shape[1])
        found = search(weights, importance, grid)
        found = found if curvature is None else gptq(weights, curvature, found, grid)
        return found, found.dequantize()

    return fusion.jit(fit, platform)


@lru_cache(maxsize=64)
def _awq_kernel(scheme: Scheme, platform: str) -> Any:
    def rounded(weights: Array) -> Array:
        grid = replace(grid_of(scheme, weights.shape[1]), scale_type="f4")
        return round_to_nearest(weights, **grid.settings()).dequantize()

    return fusion.jit(partial(awq_factors, rounded=rounded), platform)
