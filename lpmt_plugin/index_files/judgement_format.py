"""Maps the judged queries to a part of the manifest and to arrays, and back. docs/format.md describes both."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH, SearchGraph
from lpmt_plugin.contents.id_table import TextIds, open_ids
from lpmt_plugin.contents.judgements import (
    FEATURES,
    SKETCH_WIDTH,
    Judgements,
    QueryMap,
    Regression,
    Signatures,
)
from lpmt_plugin.index_files.manifest import Layout, check_layout
from lpmt_plugin.kernels.arrays import Array

PREFIX = "judged_"
_PLAIN = ("vectors", "offsets", "slots", "labels", "showings")


def describe(judgements: Judgements) -> dict[str, Any]:
    regressions = {
        kind: {
            "weights": dict(zip(FEATURES, each.weights.tolist(), strict=True)),
            "gain": each.gain,
            "usual_length": each.map.usual_length,
            "zoom": each.zoom,
            "route": each.graph.entries[0].tolist(),
        }
        for kind, each in judgements.regressions.items()
    }
    counts = {"queries": len(judgements), "labels": len(judgements.labels)}
    return {**counts, "id_type": judgements.ids.kind, "regressions": regressions}


def flatten(judgements: Judgements) -> dict[str, Array]:
    arrays = {name: getattr(judgements, name) for name in _PLAIN} | judgements.ids.arrays()
    arrays["texts"], arrays["text_offsets"] = judgements.texts.arrays().values()
    assert judgements.signatures is not None
    arrays["row_centre"], arrays["row_signs"] = judgements.signatures
    for kind, each in judgements.regressions.items():
        own = {"centre": each.map.centre, "terms": each.map.terms, "idf": each.map.idf, "points": each.points}
        own |= {"route_offsets": each.graph.offsets, "route_targets": each.graph.targets}
        arrays |= {f"{kind}_{name}": array for name, array in own.items()}
    return {PREFIX + name: array for name, array in arrays.items()}


def restore(described: Mapping[str, Any], arrays: Mapping[str, Array], dimension: int) -> Judgements:
    """``arrays`` are named without the prefix."""
    queries = described["queries"]
    labels = (described["labels"],)
    ids = open_ids(described["id_type"], arrays)
    layout: Layout = {
        "row_centre": ((dimension,), np.float32),
        "row_signs": ((len(ids), (dimension + 7) // 8), np.uint8),
        "vectors": ((queries, dimension), np.float32),
        "offsets": ((queries + 1,), np.int64),
        "text_offsets": ((queries + 1,), np.int64),
        "slots": (labels, np.uint32),
        "labels": (labels, np.float32),
        "showings": (labels, np.uint32),
    }
    regressions = {}
    for kind, own in described["regressions"].items():
        names = ("centre", "terms", "idf", "points", "route_offsets", "route_targets")
        centre, terms, idf, points, offsets, targets = (arrays[f"{kind}_{name}"] for name in names)
        layout[f"{kind}_points"] = ((queries, dimension + SKETCH_WIDTH * bool(len(terms))), np.float32)
        layout[f"{kind}_route_offsets"] = ((queries + 1 if own["route"][1] else 0,), np.int64)
        graph = SearchGraph.joined(offsets, targets, np.array([own["route"]]), NO_SEARCH_GRAPH.centres)
        regressions[kind] = Regression(
            QueryMap(centre, float(own["usual_length"]), terms, idf),
            points,
            graph._replace(slack=0.0),
            float(own["zoom"]),
            np.array([own["weights"][name] for name in FEATURES], np.float64),
            float(own["gain"]),
        )
    check_layout(arrays, layout, PREFIX)
    return Judgements(
        texts=TextIds(arrays["texts"], arrays["text_offsets"]),
        ids=ids,
        signatures=Signatures(arrays["row_centre"], arrays["row_signs"]),
        regressions=regressions,
        **{name: arrays[name] for name in _PLAIN},
    )
