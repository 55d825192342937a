"""From losses on single tokens to the figures that are reported."""

import numpy as np
from numpy.typing import ArrayLike

from jaxconv.reports import Loss

_RUN_TOKENS, _LEAST_RUNS, _RESAMPLINGS = 32, 8, 2000


def summarize(token_losses: ArrayLike) -> Loss:
    """Takes what the kernel of that name gives."""
    kl, agrees, surprise, source_surprise = np.maximum(np.asarray(token_losses, np.float64), 0)
    # Neighbouring tokens are alike, so the bootstrap draws runs of them.
    count = min(max(len(kl) // _RUN_TOKENS, _LEAST_RUNS), len(kl))
    runs = [run.mean() for run in np.array_split(kl, count)]
    means = np.random.default_rng(0).choice(runs, (_RESAMPLINGS, count)).mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    return Loss(
        tokens=len(kl),
        kl=float(kl.mean()),
        kl_interval=(float(low), float(high)),
        top1_agreement=float(agrees.mean()),
        perplexity=float(np.exp(surprise.mean())),
        source_perplexity=float(np.exp(source_surprise.mean())),
    )
