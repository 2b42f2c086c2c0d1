"""Label prediction over the stored ten folds of six sets from the ILIA paper."""

from collections import defaultdict

import numpy as np

from benchmarks.data import multilabel_set
from benchmarks.tables import Tables, markdown
from lpmt_plugin import BRKNN, ILIA, MLKNN, label_measures

SETS = ("cal500", "emotions", "medical", "scene", "arts", "corel5k")
VOTERS = {"BRKNN, k = 20": BRKNN(20), "BRKNN, k = 10": BRKNN(10), "MLKNN, k = 10": MLKNN(10)}
TRANSFORMS = {
    "Euclidean": None,
    "`ILIA.paper()`": ILIA.paper(),
    "**default**": ILIA(),
    "DeV1": ILIA(recover_importances=False),
    "DeV2": ILIA(learn_metric=False),
}

# Average precision in the paper's Table 2. Its BRKNN-ILIA row reproduces with 20 neighbours, not the stated 10.
PAPER = {
    ("BRKNN, k = 20", "paper: ILIA"): (0.482, 0.790, 0.856, 0.868, 0.616, 0.239),
    ("BRKNN, k = 10", "paper: Euclidean"): (0.463, 0.700, 0.778, 0.850, 0.400, 0.151),
    ("MLKNN, k = 10", "paper: Euclidean"): (0.494, 0.712, 0.819, 0.867, 0.525, 0.246),
    ("MLKNN, k = 10", "paper: ILIA"): (0.485, 0.780, 0.862, 0.871, 0.620, 0.248),
}


def fold_means(name: str, ilia: ILIA | None) -> dict[str, dict[str, float]]:
    """Each voter's six measures."""
    stored = multilabel_set(name)
    features, labels, folds = stored["x"].astype(np.float64), stored["Y"], defaultdict(list)
    for fold in range(10):
        test = stored["fold"] == fold
        vectors = features if ilia is None else ilia.fit(features[~test], labels[~test]).transform(features)
        for title, voter in VOTERS.items():
            scores = voter.fit(vectors[~test], labels[~test]).predict_proba(vectors[test])
            folds[title].append(label_measures(labels[test], scores))
    return {
        title: {measure: float(np.mean([each[measure] for each in own])) for measure in own[0]}
        for title, own in folds.items()
    }


def tables() -> Tables:
    results = {title: [fold_means(name, ilia) for name in SETS] for title, ilia in TRANSFORMS.items()}
    rows: list[list[object]] = []
    for voter in VOTERS:
        rows += [[*key, *figures] for key, figures in PAPER.items() if key[0] == voter]
        rows += [
            [voter, title, *(each[voter]["average_precision"] for each in own)]
            for title, own in results.items()
        ]
    yield "ilia_folds", markdown(("voter", "vectors", *SETS), rows, 3)

    voter = "MLKNN, k = 10"
    measures = list(results["Euclidean"][0][voter])
    means = [
        [title, *(np.mean([each[voter][name] for each in own]) for name in measures)]
        for title, own in results.items()
    ]
    yield "ilia_measures", markdown(("vectors", *(name.replace("_", " ") for name in measures)), means, 3)
