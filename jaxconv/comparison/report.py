"""A comparison as one HTML file that needs nothing else."""

import tempfile
from pathlib import Path

from jinja2 import Environment

from jaxconv.comparison import table
from jaxconv.errors import JaxconvError
from jaxconv.reports import Comparison

_TEMPLATE = Path(__file__).with_name("report.html")


def check_report(path: Path, force: bool) -> None:
    """Refuse now what would fail, or lose a file, after a long run."""
    if path.exists():
        with path.open("rb") as file, _TEMPLATE.open("rb") as template:
            if file.readline(200) != template.readline():
                raise JaxconvError(f"{path} is not a report of jaxconv's, so it is never replaced")
        if not force:
            raise JaxconvError(f"{path} already exists; pass --force to replace it")
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()


def write_report(comparison: Comparison, path: Path) -> None:
    from jaxconv.comparison import figures  # slow to import

    page = Environment(autoescape=True, trim_blocks=True).from_string(_TEMPLATE.read_text("utf-8"))
    html = page.render(
        comparison=comparison,
        table=table,
        frontier=figures.frontier_plot(comparison),
        heat_map=figures.heat_map(comparison.schemes),
    )
    partial = path.with_name(f".{path.name}.jaxconv-partial")
    try:
        partial.write_text(html, "utf-8", "replace")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
