"""`jaxconv verify`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxconv
from jaxconv.cli import display


def verify(
    output: Annotated[Path, typer.Argument(help="A converted model.")],
    source: Annotated[str | None, typer.Option(help="Its source, if that has moved.")] = None,
    tokenizer: Annotated[str | None, typer.Option(help="Likewise for its --tokenizer.")] = None,
    lora: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="Likewise for each merged adapter.")
    ] = None,
    text: Annotated[Path | None, typer.Option(help="A text to measure on.")] = None,
    as_json: display.JsonFlag = False,
) -> None:
    """Check a converted model, in its real runtime, against its source."""
    result = jaxconv.verify(output, source=source, tokenizer=tokenizer, lora=lora, text=text)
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
    raise typer.Exit(not result.passed)
