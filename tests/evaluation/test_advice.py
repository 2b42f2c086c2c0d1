"""The command that ``evaluate`` advises leaves the index ranking as the best method did."""

import re
import shlex

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import BuildSettings, Index, QuerySettings, evaluate, reindex
from lpmt_plugin.cli import app
from tests.support import clusters, cosine_order, quietly_tagged


def follow(result, vectors, index, *more):
    """Run the first command in the advice."""
    np.save(file := index.with_suffix(".npy"), vectors)
    _, command, *options = shlex.split(re.search(r"`(lpmt .*?)`", result.advice)[1])
    app([command, str(file), "--index", str(index), *options, *more], standalone_mode=False)
    return Index.load(index)


@pytest.mark.parametrize("is_named", [True, False])
def test_advice_turns_reranking_on_with_the_settings_that_were_measured(data, tmp_path, is_named):
    store = ArrayStore(data.vectors)
    reindex(store, index := tmp_path / "index", query_settings={"plain_weight": 1})
    settings = BuildSettings(links=7)
    result = evaluate(
        store, labels=data.classes, index=index if is_named else None, settings=settings, learn=False
    )
    assert result.best == "lpmt"
    followed = follow(result, data.vectors, index)
    assert (followed.settings, followed.query_settings) == (settings, QuerySettings())
    assert "already does" in evaluate(store, labels=data.classes, index=index, learn=False).advice


def test_advice_turns_off_an_index_that_hurts(tmp_path):
    vectors = clusters(1500, 32).vectors
    queries = vectors[:400] + 1.3 * np.random.default_rng(1).normal(size=(400, 32))
    reindex(store := ArrayStore(vectors), index := tmp_path / "index", query_settings={"guard": False})
    result = evaluate(
        store, queries=queries, qrels={row: [row] for row in range(400)}, index=index, depth=100
    )
    assert result.methods["lpmt"].outcome == "hurts"
    assert follow(result, vectors, index).query_settings.plain_weight == 1


def test_advice_for_ilia_fits_it_with_the_blend_that_was_measured(tmp_path):
    vectors, tags, _ = quietly_tagged(400)
    classes = tags[:, :2] @ [1, 2]
    (labels := tmp_path / "labels.csv").write_text(
        "id,label\n" + "".join(f"{row},{label}\n" for row, label in enumerate(classes))
    )
    result = evaluate(ArrayStore(vectors), labels=labels)
    followed = follow(result, vectors, tmp_path / "index", "--labels", str(labels))
    blends = {"ilia": 1, "ilia+lpmt": QuerySettings().plain_weight}
    assert followed.query_settings.plain_weight == blends[result.best]
    assert followed.encode(vectors[:1]).shape[0] == 1


def test_advice_that_drops_a_model_keeps_the_blend_that_was_measured(tmp_path):
    vectors, tags, queries = quietly_tagged(300)
    store = ArrayStore(vectors)
    reindex(store, index := tmp_path / "index", labels=tags, query_settings={"plain_weight": 1})
    # These judgements follow the axes that the model learned to ignore.
    qrels = {number: cosine_order(vectors, query)[:10] for number, query in enumerate(queries)}
    result = evaluate(store, queries=queries, qrels=qrels, complete_qrels=True, index=index)
    assert (result.methods["ilia"].outcome, result.best) == ("hurts", "plain")
    assert follow(result, vectors, index).query_settings.plain_weight == 1
    assert not reindex(store, index).uses_ilia


def test_ilia_is_not_advised_for_labels_that_the_job_would_not_use():
    vectors = np.random.default_rng(0).normal(size=(1000, 8))
    clicks = {int(row): query for query in range(8) for row in cosine_order(vectors, vectors[query])[:10]}
    result = evaluate(ArrayStore(vectors), labels=clicks)
    assert list(result.methods) == ["plain", "lpmt"]
    assert "`reindex` would not use these labels" in result.notes[-1]
