"""`jaxconv verify`."""

import sys
from typing import Any

import click

import jaxconv
from jaxconv.cli import display, options


@click.command()
@click.argument("output", type=options.FILE)
@click.option("--source", help="Its source, if that has moved.")
@click.option("--tokenizer", help="Likewise for its --tokenizer.")
@click.option("--lora", metavar="[NAME=]DIR", multiple=True, help="Likewise for each adapter.")
@options.text
@options.as_json
def verify(as_json: bool, **given: Any) -> None:
    """Check an output, in its real runtime, against its source."""
    result = jaxconv.verify(**given)
    if as_json:
        display.print_json(result)
    else:
        for name, check in (
            ("Tokenization", result.tokenization),
            ("Conversion", result.conversion),
        ):
            print(
                f"{name}: {'ok' if check.passed else 'FAILED'}: {display.printable(check.detail)}"
            )
        if loss := result.loss:
            print(
                f"Quantization loss: KL {loss.kl:.4f}, top-1 agreement {loss.top1_agreement:.1%}, "
                f"perplexity {loss.perplexity:.2f} against {loss.source_perplexity:.2f}, "
                f"on {loss.tokens} tokens"
            )
    sys.exit(not result.passed)
