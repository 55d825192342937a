"""Whether the runtime computes what the stored weights should give, and what rounding lost."""

import copy
import math
import os

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.model.jax_ops import JaxOps, RoundingOps
from jaxconv.model.model import Model
from jaxconv.model.runner import Runner
from jaxconv.reports import Check, Loss
from jaxconv.targets.output import Questions, Runnable
from jaxconv.verification.loss import summarize
from jaxconv_kernels.errors import relative_error, token_losses

Logits = NDArray[np.float32]

MAX_TOKENS, MIN_WORDS = 1024, 20
_DECODED = 8
_EXACT_TOLERANCE = 2e-3
_CLEARLY_NEARER = 0.7  # a weak adapter leaves the two errors about equal
_GARBAGE = 0.9  # unrelated logits are off by 1.4


class Trial:
    """A text in the output's own tokens, fed as a prompt and then token by token."""

    def __init__(self, output: Runnable, ids: list[int], *, prefix: bool) -> None:
        """With `prefix` the prompt sees itself whole, so only what follows it can be scored."""
        self._output = output
        length = min(MAX_TOKENS, (output.context or 2 * MAX_TOKENS) - 2)
        self._tokens = ids[:length]
        if len(self._tokens) < 2 * _DECODED:
            raise JaxconvError(
                f"only {len(self._tokens)} tokens of the text can be given to the output"
            )
        self._prompt = _DECODED if prefix else len(self._tokens) - _DECODED
        self._scored = slice(self._prompt - 1 if prefix else 0, -1)
        self._steps = [self._tokens[: self._prompt], *([t] for t in self._tokens[self._prompt :])]

        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self._fits = 4 * sum(math.prod(info.shape) for info in output.tensors()) < 0.6 * memory

    @staticmethod
    def usable_part(text: str) -> str:
        if len(text.split()) < MIN_WORDS and len(text) < 10 * MIN_WORDS:
            raise JaxconvError(
                f"the text is too short to measure on; give {MIN_WORDS} words or more"
            )
        return text[: 16 * MAX_TOKENS]

    def on(self, output: Runnable) -> "Trial":
        """The same text for another output of the same size."""
        other = copy.copy(self)
        other._output = output
        return other

    def in_jax(self, model: Model, ops: type[JaxOps] = JaxOps) -> Logits:
        runner, steps = Runner(model, stream=True, ops=ops), [[step] for step in self._steps]
        logits: Logits = runner.run(steps, runner.cache(1, len(self._tokens)))[0]
        return logits

    def in_runtime(self, output: Runnable, *, exact: bool = True) -> Logits:
        logits = output.ask(Questions(self._steps), exact=exact and self._fits).logits
        missing = np.isnan(logits).any() if output.gives_all_logits else np.isnan(logits[-1]).all()
        if len(logits) != len(self._tokens) or missing or np.isinf(logits).any():
            raise JaxconvError(f"{output.runtime} gives no finite logits for {output.path}")
        return logits

    def check_runtime(self, stored: Model, expected: Logits, base: Logits | None = None) -> Check:
        """`base` are the logits without an adapter, which may lie within the wider tolerance."""
        output, findings, passed = self._output, [], True
        for exact in [True] * (self._fits and output.has_exact_mode) + [False]:
            logits = self.in_runtime(output, exact=exact)
            error = self._error(logits, expected)
            if (
                base is not None
                and _CLEARLY_NEARER * error > self._error(logits, base) + _EXACT_TOLERANCE
            ):
                return Check(False, f"{output.runtime}'s logits are those of the base")
            tolerance = _EXACT_TOLERANCE if exact else output.tolerance
            if not exact and error > tolerance:
                # Some models have outliers that make rounding activations this costly anywhere.
                cost = self._error(self.in_jax(stored, RoundingOps), expected)
                tolerance = round(min(max(tolerance, 1.5 * cost), _GARBAGE), 2)
            passed &= error <= tolerance
            mode = "in float32" if exact else "as configured"
            findings.append(f"{error:.1e} {mode}" + f" (over {tolerance})" * (error > tolerance))
        skipped = "; it is too large to run in float32 here" * (output.has_exact_mode > self._fits)
        return Check(
            passed, f"{output.runtime}'s logits are off by {' and '.join(findings)}{skipped}"
        )

    def loss(self, source: Logits, stored: Logits) -> Loss:
        logits = stored[self._scored]
        following = np.asarray(self._tokens[-len(logits) :])
        return summarize(token_losses(source[self._scored], logits, following))

    def _error(self, logits: Logits, expected: Logits) -> float:
        """The worse of prefill and decoding. A few tokens may differ: routers meet near ties."""
        if logits.shape != expected.shape:
            return np.inf
        parts = np.split(np.asarray(relative_error(expected, logits)), [self._prompt])
        return float(np.max([np.nanquantile(part, 0.75) for part in parts]))
