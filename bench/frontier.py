"""`jaxconv compare` on SmolLM2-135M with the text of `bench.quality`, and its plot."""

import argparse
import tempfile
from pathlib import Path

import jaxconv
from bench import harness, judge
from jaxconv.comparison import figures, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prose", type=Path, required=True, help="WikiText-2's test split")
    parser.add_argument("--plot", type=Path, default=Path("docs/frontier.svg"))
    parser.add_argument("--report", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        text = judge.write_text(options.prose, Path(work) / "text.txt")
        source = "HuggingFaceTB/SmolLM2-135M-Instruct"
        comparison = jaxconv.compare(source, text=text, report=options.report)
    harness.print_table(table.HEADER, map(table.cells, comparison.schemes))
    print(table.footnote(comparison))
    options.plot.write_text(figures.frontier_plot(comparison))


if __name__ == "__main__":
    main()
