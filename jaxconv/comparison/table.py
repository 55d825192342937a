"""A comparison's figures as text, for the terminal and for the report."""

from jaxconv.reports import Comparison, SchemeResult, size_text

HEADER = (
    "scheme",
    "size",
    "bits per weight",
    "time",
    "weight error",
    "KL",
    "95% interval",
    "top-1",
    "perplexity",
)


def cells(result: SchemeResult) -> tuple[str, ...]:
    loss = result.loss
    return (
        result.scheme,
        size_text(result.size),
        f"{result.bits_per_weight:.2f}",
        f"{result.seconds:.1f} s",
        f"{result.weight_error:.1%}",
        f"{loss.kl:.4f}",
        "{:.4f} to {:.4f}".format(*loss.kl_interval),
        f"{loss.top1_agreement:.1%}",
        f"{loss.perplexity:.2f}",
    )


def footnote(comparison: Comparison) -> str:
    loss = comparison.schemes[0].loss
    return (
        f"Measured on {loss.tokens:,} tokens, where the source's perplexity is "
        f"{loss.source_perplexity:.2f}. * marks the frontier: nothing else is as small and as good."
    )
