"""Tables in which a document has several rows that are nearly alike: noisy copies, revisions and chunks."""

import numpy as np

from benchmarks.data import (
    CHUNKED_SETS,
    NEURAL_SETS,
    SEVEN_SETS,
    TEXT_SETS,
    RetrievalSet,
    retrieval_set,
    unit,
)
from benchmarks.scoring import REPORTED, plain_order, score
from benchmarks.tables import Tables, markdown
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, Searcher
from lpmt_plugin.kernels.arrays import Array

COPIES = 5
NOISES = (0.15, 0.35, 0.7)
_PLAIN_DEPTH = 500


def with_copies(data: RetrievalSet, length: float, like_the_rows: bool = False) -> RetrievalSet:
    """Five copies of each row, each plus a random vector of the given length.

    That vector has no preferred direction, unless it is to be ``like_the_rows``. It is then the difference of two
    random rows, as the change that an edit makes lies along the directions in which real rows differ.
    """
    random = np.random.default_rng(0)
    documents = np.repeat(data.documents, COPIES)
    if like_the_rows:
        first, second = random.integers(len(data.gallery), size=(2, len(documents)))
        changes = data.gallery[first] - data.gallery[second]
    else:
        changes = random.standard_normal((len(documents), data.gallery.shape[1]), np.float32)
    return data._replace(gallery=unit(data.gallery[documents] + length * unit(changes)), documents=documents)


def document_gains(data: RetrievalSet) -> tuple[float, float]:
    """The gain in nDCG@10 over plain search: grouped by document, and of rows that count as their documents do."""
    documents = data.documents
    store = ArrayStore(data.gallery, columns={"document": documents})
    searcher = Searcher(store, Index.build(data.gallery))
    plain = [plain_order(data.gallery, query[None])[0, :_PLAIN_DEPTH] for query in data.queries]
    # Junk rows are dropped before scoring, so some sets need more than ten.
    k = 10 + int(data.junk.sum(axis=1).max())

    grouped = searcher.search_batch(data.queries, k, group_by="document")
    ours = _ndcg(data, [documents[hits.ids] for hits in grouped])
    theirs = _ndcg(data, [_without_repeats(documents[rows]) for rows in plain])

    by_row = data._replace(relevant=data.relevant[:, documents], junk=data.junk[:, documents])
    rows = [hits.ids for hits in searcher.search_batch(data.queries, k)]
    return ours - theirs, _ndcg(by_row, rows) - _ndcg(by_row, plain)


def _without_repeats(values: Array) -> Array:
    return values[np.sort(np.unique(values, return_index=True)[1])]


def _ndcg(data: RetrievalSet, rankings: list[Array]) -> float:
    return float(score(data, rankings)[REPORTED.index("nDCG@10")])


def _cell(data: RetrievalSet) -> str:
    return "{:+.1f} / {:+.1f}".format(*document_gains(data))


def tables() -> Tables:
    rows = []
    for name in NEURAL_SETS + TEXT_SETS + SEVEN_SETS:
        data = retrieval_set(name)
        noisy = [_cell(with_copies(data, noise)) for noise in NOISES]
        rows.append([name, *noisy, _cell(with_copies(data, NOISES[0], like_the_rows=True))])
    yield (
        "near_copies",
        markdown(("set", *(f"noise {noise}" for noise in NOISES), f"edits {NOISES[0]}"), rows),
    )
    chunked = [[name, *document_gains(retrieval_set(name))] for name in CHUNKED_SETS]
    yield "chunks", markdown(("set", "grouped", "not grouped"), chunked)
