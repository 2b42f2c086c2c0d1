"""The page on which a person judges two rankings of each query without knowing which is which."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from xxhash import xxh3_64_hexdigest

from lpmt_plugin.evaluation.pages.cards import Card
from lpmt_plugin.evaluation.pages.rendering import render

ROW_KEYS = ("1234567890", "qwertyuiop")
"""The keys that mark the rows on the left, and those on the right."""

_SCRIPTS = ("marks.js", "verdict.js", "saved_files.js", "compare.js")


class Case(NamedTuple):
    """A query whose two rankings differ."""

    record: dict[str, Any]
    """Its line in the saved queries."""
    digest: str
    """The same on every page that shows this query, so that the browser finds its marks."""
    card: Card
    plain: list[int | str]
    reranked: list[int | str]


def comparison_page(
    cases: Sequence[Case],
    cards: Mapping[int | str, Card],
    row_digests: Mapping[int | str, str],
    k: int,
    unchanged: int,
    seed: int,
) -> str:
    """The reranked rows are on each side equally often. ``unchanged`` counts the queries that did not differ."""
    reranked_sides = np.random.default_rng(seed).permutation(np.arange(len(cases)) % 2).tolist()
    shown = []
    described = []
    for case, reranked_side in zip(cases, reranked_sides, strict=True):
        sides = [case.plain, case.reranked] if reranked_side else [case.reranked, case.plain]
        shown.append({"query": case.card, "sides": [[cards[id_] for id_ in side] for side in sides]})
        described.append(
            {
                "query": case.record,
                "digest": case.digest,
                "sides": [list(map(str, side)) for side in sides],
                "reranked": reranked_side,
            }
        )
    comparison = {
        "name": f"lpmt-compare-{xxh3_64_hexdigest(json.dumps(described).encode())}",
        "k": k,
        "unchanged": unchanged,
        "quantiles": stats.t.ppf(0.975, np.arange(1, len(cases))).tolist(),
        "cases": described,
        "rows": [(str(id_), digest) for id_, digest in row_digests.items()],
    }
    return render("compare.html", _SCRIPTS, cases=shown, comparison=comparison, k=k, keys=ROW_KEYS)
