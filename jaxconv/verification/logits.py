"""Whether the runtime computes what the stored weights should give, and what rounding lost."""

import os
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.model.jax_ops import JaxOps, RoundingOps
from jaxconv.model.model import Model
from jaxconv.model.runner import Runner
from jaxconv.reports import Check, Loss
from jaxconv.targets.mnn.probe import Questions, probe
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.mnn.runtime import EXACT
from jaxconv.verification.loss import summarize
from jaxconv_kernels.errors import relative_error, token_losses

Logits = NDArray[np.float32]

MAX_TOKENS, MIN_WORDS = 1024, 20
_DECODED = 8
_CONFIGURED: Mapping[str, Any] = {"all_logits": True}
# The second only catches garbage: as configured, the runtime rounds activations to 8 bits.
_EXACT_TOLERANCE, _CONFIGURED_TOLERANCE = 2e-3, 0.4
_GARBAGE = 0.9  # unrelated logits are off by 1.4


class Trial:
    """A text in the output's own tokens, fed as a prompt and then token by token."""

    def __init__(self, folder: MnnFolder, text: str) -> None:
        self._folder = folder
        texts = [text[: 16 * MAX_TOKENS]]
        self._tokens = probe(folder.path, {}, Questions(texts=texts)).text_ids[0][:MAX_TOKENS]
        if len(self._tokens) < 2 * _DECODED:
            raise JaxconvError(
                f"the output's tokenizer gives the text only {len(self._tokens)} ids"
            )
        # A model whose prompt sees itself whole can be scored only on what follows it.
        prefix = folder.settings.get("attention_mask") == "glm"
        self._prompt = _DECODED if prefix else len(self._tokens) - _DECODED
        self._scored = slice(self._prompt - 1 if prefix else 0, -1)
        self._steps = [self._tokens[: self._prompt], *([t] for t in self._tokens[self._prompt :])]

        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self._fits = 4 * sum(stored.weight.size for stored in folder.contents()) < 0.6 * memory

    @staticmethod
    def check_length(text: str) -> None:
        if len(text.split()) < MIN_WORDS and len(text) < 10 * MIN_WORDS:
            raise JaxconvError(
                f"the text is too short to measure on; give {MIN_WORDS} words or more"
            )

    def in_jax(self, model: Model, ops: type[JaxOps] = JaxOps) -> Logits:
        runner, steps = Runner(model, stream=True, ops=ops), [[step] for step in self._steps]
        logits: Logits = runner.run(steps, runner.cache(1, len(self._tokens)))[0]
        return logits

    def in_runtime(self, folder: MnnFolder, settings: Mapping[str, Any] | None = None) -> Logits:
        settings = settings or (EXACT if self._fits else _CONFIGURED)
        logits = probe(folder.path, settings, Questions(self._steps)).logits
        if len(logits) != len(self._tokens) or not np.isfinite(logits).all():
            raise JaxconvError(f"MNN gives no finite logits for {folder.path}")
        return logits

    def check_runtime(self, stored: Model, expected: Logits) -> Check:
        modes = [("as configured", _CONFIGURED, _CONFIGURED_TOLERANCE)]
        if self._fits:
            modes.insert(0, ("in float32", EXACT, _EXACT_TOLERANCE))
        findings, passed = [], True
        for mode, settings, tolerance in modes:
            error = self._error(self.in_runtime(self._folder, settings), expected)
            if settings is _CONFIGURED and error > tolerance:
                # Some models have outliers that make the rounding this costly in any runtime.
                cost = self._error(self.in_jax(stored, RoundingOps), expected)
                tolerance = round(min(max(tolerance, 1.5 * cost), _GARBAGE), 2)
            passed &= error <= tolerance
            findings.append(f"{error:.1e} {mode}" + f" (over {tolerance})" * (error > tolerance))
        skipped = "" if self._fits else "; it is too large to run in float32 here"
        return Check(passed, f"MNN's logits are off by {' and '.join(findings)}{skipped}")

    def loss(self, source: Logits, stored: Logits) -> Loss:
        logits = stored[self._scored]
        following = np.asarray(self._tokens[-len(logits) :])
        return summarize(token_losses(source[self._scored], logits, following))

    def _error(self, logits: Logits, expected: Logits) -> float:
        """The worse of prefill and decoding. A few tokens may differ: routers meet near ties."""
        if logits.shape != expected.shape:
            return np.inf
        errors = np.asarray(relative_error(jnp.asarray(expected), jnp.asarray(logits)))
        return float(np.max([np.quantile(part, 0.75) for part in np.split(errors, [self._prompt])]))
