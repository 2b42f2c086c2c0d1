"""An evaluation as one HTML page that loads nothing from elsewhere."""

import base64
import io
from typing import Any

import numpy as np

from lpmt_plugin.errors import needs_extra
from lpmt_plugin.evaluation.results import TABLE_MEASURES, TITLES, Evaluation, format_gain
from lpmt_plugin.pages.rendering import render
from lpmt_plugin.trials.measures import DEPTHS, MEASURES

with needs_extra("report"):
    from matplotlib.figure import Figure

_COLOURS = {"plain": "#666666", "lpmt": "#0072b2", "ilia": "#e69f00", "ilia+lpmt": "#009e73"}


def html_report(evaluation: Evaluation) -> str:
    """The verdict, the measures, precision by depth, the gain for each query, and the largest wins and losses."""
    changes = {name: evaluation.changes(name) for name in evaluation.methods if name != "plain"}
    return render(
        "report.html",
        evaluation=evaluation,
        titles=TITLES,
        tables=(TABLE_MEASURES, [name for name in MEASURES if name not in TABLE_MEASURES]),
        format_gain=format_gain,
        extremes={name: evaluation.extremes(name) for name in changes},
        precision_plot=_precision_plot(evaluation),
        gain_plot=_gain_plot(changes),
    )


def _precision_plot(evaluation: Evaluation) -> str:
    axes = _axes("Depth k", "Precision at k (%)")
    for name, method in evaluation.methods.items():
        precision = [100 * method.measures[f"P@{depth}"] for depth in DEPTHS]
        axes.semilogx(DEPTHS, precision, "o-", color=_COLOURS[name], label=TITLES[name])
    axes.set_xticks(DEPTHS, map(str, DEPTHS))
    return _encoded(axes)


def _gain_plot(changes: dict[str, Any]) -> str:
    axes = _axes(
        "Queries, from the largest gain to the largest loss (%)", "Change in average precision (points)"
    )
    axes.axhline(0, color=_COLOURS["plain"], linewidth=0.8)
    for name, change in changes.items():
        label = f"{TITLES[name]}: {np.mean(change > 0):.0%} better, {np.mean(change < 0):.0%} worse"
        axes.plot(
            np.linspace(0, 100, len(change)), 100 * np.sort(change)[::-1], color=_COLOURS[name], label=label
        )
    return _encoded(axes)


def _axes(across: str, up: str) -> Any:
    axes = Figure(figsize=(5.4, 3.6), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encoded(axes: Any) -> str:
    axes.legend(frameon=False)
    image = io.BytesIO()
    axes.figure.savefig(image, format="svg")
    return base64.b64encode(image.getvalue()).decode()
