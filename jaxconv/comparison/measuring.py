"""How far some quantized forms of a model lie from it, in weights and in logits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxconv.calibration.results import Calibrated
from jaxconv.calibration.sensitivity import group_of
from jaxconv.calibration.text import Tokens, whole_step
from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING
from jaxconv.files import read_text, user_path
from jaxconv.model.loading import load, refuse_not_finite, row_ranges
from jaxconv.model.model import Model
from jaxconv.model.parameters import embedded, layer_parameters
from jaxconv.model.runner import Runner, whole_layer
from jaxconv.reports import Loss
from jaxconv.sources.tokenizer import Tokenizer
from jaxconv.sources.tokenizer.encoding import TextEncoder
from jaxconv.targets.codes import Schemes
from jaxconv.verification.loss import summarize
from jaxconv_kernels.errors import squared_error, token_losses

WINDOW, MAX_WINDOWS, MIN_TOKENS = 512, 16, 64
_PASSAGES = Path(__file__).with_name("passages.txt")
_CHARACTERS_A_TOKEN = 8  # more than any tokenizer averages


def windows(tokenizer: Tokenizer, file: str | Path | None) -> Tokens:
    """Equally long runs of tokens, spread evenly over the text."""
    text, encoder = read_text(user_path(file or _PASSAGES)), TextEncoder(tokenizer)
    reach, prefix = WINDOW * _CHARACTERS_A_TOKEN, list(tokenizer.prefix_ids)
    if len(text) > MAX_WINDOWS * reach:
        starts = np.linspace(0, len(text) - reach, MAX_WINDOWS, dtype=int)
        runs = [encoder.encode(text[start : start + reach])[len(prefix) :] for start in starts]
    else:
        ids = encoder.encode(text)[len(prefix) :]
        runs = [list(run) for run in np.array_split(ids, -(-len(ids) // WINDOW) or 1)]
        runs = [runs[n] for n in np.unique(np.linspace(0, len(runs) - 1, MAX_WINDOWS, dtype=int))]
    length = min(WINDOW, *map(len, runs))
    if length < MIN_TOKENS:
        raise JaxconvError(f"{file} is too short to measure on; give {MIN_TOKENS} tokens or more")
    return np.array([prefix + run[:length] for run in runs], np.int32)


def weight_errors(
    written: tuple[Model, Schemes], stored: Model, calibrated: Calibrated | None
) -> tuple[float, dict[str, float]]:
    """Root mean square, relative to that of the weights: over all, and for each matrix."""
    model, schemes = written
    sums: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))
    for module in schemes.matrices:
        if calibrated and module in calibrated.modules:
            sums[group_of(module)] += calibrated.squared_error(module)
        elif module != EMBEDDING:
            source, tensor = model.weights[module], stored.weights[module]
            for rows in row_ranges(source):
                sums[group_of(module)] += np.asarray(
                    squared_error(load(tensor, *rows), load(source, *rows))
                )

    def relative(pair: NDArray[np.float64]) -> float:
        return float(np.sqrt(pair[0] / pair[1])) if pair[1] else 0.0

    return relative(np.sum(list(sums.values()), 0)), {m: relative(s) for m, s in sums.items()}


def losses(
    source: Model, models: Sequence[Model], tokens: Tokens, progress: Callable[[int, int], None]
) -> list[Loss]:
    everything, total = [source, *models], len(models) + 2
    streams = []
    for number, model in enumerate(everything):
        progress(number, total)
        streams.append(_last_hidden(model, tokens))
    progress(total - 1, total)
    # A prompt that sees itself whole knows its next tokens.
    first = int(whole_step(source, tokens).prefix)
    measured: list[list[Array]] = [[] for _ in models]
    for window, ids in enumerate(tokens):
        logits = (
            Runner(model, stream=True).scores(stream[window][:, first:-1])[0]
            for model, stream in zip(everything, streams, strict=True)
        )
        reference = next(logits)
        if not np.isfinite(reference).all():
            refuse_not_finite(source, "the logits")
        for own, scores in zip(measured, logits, strict=True):
            own.append(token_losses(reference, scores, ids[first + 1 :]).block_until_ready())
    return [summarize(np.concatenate(own, axis=1)) for own in measured]


def _last_hidden(model: Model, tokens: Tokens) -> list[Array]:
    step, stream = whole_step(model, tokens), [embedded(model, ids[None]) for ids in tokens]
    for index, layer in enumerate(model.architecture.layers):
        parameters = layer_parameters(model, index)
        stream = jax.block_until_ready([whole_layer(layer, parameters, x, step) for x in stream])
        del parameters
    return stream
