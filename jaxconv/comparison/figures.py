"""The report's plots, as SVG."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from jaxconv.families.architecture import HEAD
from jaxconv.reports import Comparison, SchemeResult

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxconv",
    "text.parse_math": False,
    "font.size": 9,
}
_ON, _OFF = "#0b6bcb", "#7a828c"
_LEAST_KL, _LEAST_ERROR = 1e-6, 1e-4  # a logarithmic scale has no zero
_IN_LAYER = re.compile(r"layers\.(\d+)\.(?:self_attn|mlp)\.(.+)")


def frontier_plot(comparison: Comparison) -> str:
    with rc_context(_STYLE):
        figure = Figure((8, 4.4), layout="constrained")
        axes = figure.subplots()
        ordered = sorted(comparison.schemes, key=lambda result: (result.size, -result.loss.kl))
        best = [_point(result) for result in ordered if result.frontier]
        axes.plot(*zip(*best, strict=True), "o-", color=_ON, linewidth=1, label="on the frontier")
        if beaten := [_point(result) for result in ordered if not result.frontier]:
            axes.plot(*zip(*beaten, strict=True), "s", color=_OFF, label="beaten by another")
        for number, result in enumerate(ordered):
            point, colour = _point(result), _ON if result.frontier else _OFF
            low, high = np.maximum(result.loss.kl_interval, _LEAST_KL)
            axes.vlines(point[0], low, high, colour)
            # Schemes of one size take turns on either side, so that close ones stay readable.
            left = sum(other.size == result.size for other in ordered[:number]) % 2
            away, side = ((-7, -7), "right") if left else ((7, 2), "left")
            axes.annotate(result.scheme, point, away, textcoords="offset points", ha=side)
        axes.set(xlabel="Size of the weights (MiB)", ylabel="KL divergence (nats)", yscale="log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        axes.margins(x=0.14, y=0.08)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        return _svg(figure)


def heat_map(results: Sequence[SchemeResult]) -> str:
    """Every scheme's weight errors by layer and projection, on one scale."""
    matches = [match for name in results[0].tensor_errors if (match := _IN_LAYER.fullmatch(name))]
    names = list(dict.fromkeys(match[2] for match in matches))
    grids = np.full((len(results), len(names), int(matches[-1][1]) + 1), np.nan)
    for match in matches:
        errors = [max(result.tensor_errors[match[0]], _LEAST_ERROR) for result in results]
        grids[:, names.index(match[2]), int(match[1])] = errors
    scale = LogNorm(np.nanmin(grids) / 1.05, np.nanmax(grids) * 1.05)
    with rc_context(_STYLE):
        columns, rows = min(len(results), 2), -(-len(results) // 2)
        figure = Figure((10, 0.8 + rows * (0.55 + 0.17 * len(names))), layout="constrained")
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        for axes, grid, result in zip(panels, grids, results, strict=False):
            image = axes.imshow(grid, "viridis", scale, aspect="auto", interpolation="none")
            axes.set_title(f"{result.scheme} (head {result.tensor_errors[HEAD]:.1%})", loc="left")
            axes.set_yticks(range(len(names)), names)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for axes in panels[len(results) :]:
            axes.set_visible(False)
        percent = FuncFormatter(lambda value, _: f"{100 * value:.3g}%")
        ticks = np.geomspace(np.nanmin(grids), np.nanmax(grids), 6)
        figure.colorbar(image, ax=panels, ticks=ticks, format=percent, aspect=40).minorticks_off()
        figure.supxlabel("Layer")
        return _svg(figure)


def _point(result: SchemeResult) -> tuple[float, float]:
    return result.size / 2**20, max(result.loss.kl, _LEAST_KL)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
