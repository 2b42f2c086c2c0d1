"""An evaluation as one HTML page that loads nothing from elsewhere."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.errors import needs_extra
from lpmt_plugin.evaluation.pages import glossary
from lpmt_plugin.evaluation.pages.cards import Card
from lpmt_plugin.evaluation.pages.rendering import render
from lpmt_plugin.evaluation.results import TITLES, Evaluation, format_gain
from lpmt_plugin.trials.measures import DEPTHS, MEASURES

with needs_extra("report"):
    from matplotlib.figure import Figure

_LINES = {
    "plain": {"color": "#666666"},
    "lpmt": {"color": "#0072b2"},
    "ilia": {"color": "#e69f00"},
    "ilia+lpmt": {"color": "#009e73", "linestyle": "--"},  # it often lies on ILIA's line
}


class _Plot(NamedTuple):
    svg: str  # in base 64
    caption: str


def html_report(evaluation: Evaluation) -> str:
    """The verdict, the measures, precision by depth, the gain for each query, and the largest wins and losses.

    Where only the first rows were judged, nothing is shown that depends on the rows below them.
    """
    plain = evaluation.methods["plain"]
    reranked = [name for name in evaluation.methods if name != "plain"]
    outcomes = {method.outcome for method in evaluation.methods.values()}
    answer = next(text for outcome, text in glossary.ANSWERS.items() if outcome in outcomes)
    plots = []
    more_measures = []
    if plain.judged_depth is None:
        plots.append(_precision_plot(evaluation))
        more_measures = [name for name in MEASURES if name not in plain.table_measures]
    if comparable := [name for name in reranked if evaluation.methods[name].table_gains]:
        plots.append(_gain_plot(evaluation, comparable))
    return render(
        "report.html",
        evaluation=evaluation,
        answer=answer.format(best=TITLES[evaluation.best]),
        more_measures=more_measures,
        are_comparable=bool(comparable),
        plots=plots,
        titles=TITLES,
        glossary=glossary,
        format_gain=format_gain,
        bare_card=lambda id_: Card(str(id_), [], []),
    )


def _precision_plot(evaluation: Evaluation) -> _Plot:
    axes = _axes("Rows read", "Relevant rows among them (%)")
    for name, method in evaluation.methods.items():
        precision = [100 * method.measures[f"P@{depth}"] for depth in DEPTHS]
        axes.semilogx(DEPTHS, precision, marker=".", label=TITLES[name], **_LINES[name])
    axes.set_xticks(DEPTHS, map(str, DEPTHS))
    return _Plot(
        _encoded(axes), "How much of the results is relevant as you read further. A higher line is better."
    )


def _gain_plot(evaluation: Evaluation, names: list[str]) -> _Plot:
    measure = evaluation.methods["plain"].deciding_measures[0]
    axes = _axes("Queries, from the largest gain to the largest loss (%)", f"Gain in {measure} (points)")
    axes.axhline(0, linewidth=0.8, **_LINES["plain"])
    for name in names:
        gains = 100 * np.sort(evaluation.changes(name))[::-1]
        label = f"{TITLES[name]}: {np.mean(gains > 0):.0%} better, {np.mean(gains < 0):.0%} worse"
        edges = np.linspace(0, 100, len(gains) + 1)
        axes.stairs(gains, edges, baseline=None, linewidth=1.5, label=label, **_LINES[name])
    return _Plot(_encoded(axes), "Each query's gain over plain search. Those below zero got worse results.")


def _axes(across: str, up: str) -> Any:
    axes = Figure(figsize=(5.4, 3.6), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encoded(axes: Any) -> str:
    axes.legend(frameon=False)
    image = io.BytesIO()
    axes.figure.savefig(image, format="svg")
    return base64.b64encode(image.getvalue()).decode()
