"""Turns queries that are texts into vectors, and checks that a model is the one that made the stored vectors."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.space import USABLE
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.texts import column_texts
from lpmt_plugin.inputs.vectors import as_matrix
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.store import Rows, Store, StoreView

Embed: TypeAlias = Callable[[list[str]], Any]
"""Takes a list of texts, and returns or yields a vector for each."""

_REFUSED_GAP = 0.4
_DOUBTFUL_GAP = 0.15
"""The right model gives a gap near 0, or about 0.3 for a part of the text or with a long prefix. A model of the same
family gives 0.2 to 0.5, and any other about 1."""

_COMPARED_ROWS = 128

_log = logging.getLogger("lpmt_plugin")


def check_is_function(embed: object) -> None:
    if embed is not None and not callable(embed):
        raise InputError(
            f"embed must be a function of a list of texts, such as model.encode; got {embed!r:.60}."
        )


def embedded(texts: Sequence[str], embed: Embed | None, store: Store) -> Array:
    """The vectors (m, d) of some texts: from ``embed``, or without it from the store's own embedding function."""
    given = [store.embed(text) for text in texts] if embed is None else embed(list(texts))
    vectors, _ = as_matrix(list(given) if isinstance(given, Iterator) else given, None, "vectors from embed")
    if len(vectors) != len(texts):
        raise InputError(f"embed returned {len(vectors):,} vectors for {len(texts):,} texts.")
    if vectors.shape[1] != store.dimension:
        raise InputError(
            f"The query model gives vectors of dimension {vectors.shape[1]}, but the store's have dimension "
            f"{store.dimension}. Use the model that made the stored vectors."
        )
    return vectors


def check_model(embed: Embed, contents: Contents, store: Store, view: StoreView) -> None:
    """``check_texts`` on a few of the index's own texts. An index with no text cannot tell."""
    check_texts(embed, *_stored_texts(contents, view), contents, store)


def check_texts(embed: Embed, rows: Rows, choices: list[list[str]], contents: Contents, store: Store) -> None:
    """Refuse a model that embeds each choice of the rows' texts far from their vectors.

    The gap is the median over those rows of d(embedded text, its row)² / the median d(embedded text, any row)².
    """
    if len(rows.ids) == 0 or len(contents) < 3:
        return
    space = contents.collection.space
    own, verdicts = space.prepare_rows(rows, strict=False)
    others, _ = space.prepare(contents.vectors_of(contents.spread_rows(_COMPARED_ROWS)))
    gap = np.inf
    for texts in choices:
        kept = np.flatnonzero((verdicts == USABLE) & np.array([bool(text.strip()) for text in texts]))
        if gap > _DOUBTFUL_GAP and len(kept):
            made, _ = space.prepare(embedded([texts[place] for place in kept], embed, store))
            usual = np.median(np.square(made[:, None] - others).sum(axis=2), axis=1)
            gap = min(gap, np.median(np.square(made - own[kept]).sum(axis=1) / usual.clip(1e-12)))
    if _REFUSED_GAP < gap < np.inf:
        raise InputError(
            "The query model does not match the stored vectors: it embeds the rows' own texts far from them. "
            "Use the model that made those vectors. If they were made from something else, such as images, "
            "turn this check off with check_embed=False (--no-check-model)."
        )
    if _DOUBTFUL_GAP < gap < np.inf:
        _log.warning(
            "The query model embeds the rows' texts near their stored vectors, but not on them. That is expected if it "
            "adds a prefix, or if the vectors were made from more text. Otherwise it is only a related model."
        )


def _stored_texts(contents: Contents, view: StoreView) -> tuple[Rows, list[list[str]]]:
    """A few rows with their vectors, and each choice of texts that those vectors may have been made from."""
    keywords = contents.keywords
    if keywords is None:
        return Rows(contents.delta.ids[:0]), []
    if not keywords.columns:
        samples = contents.text_samples()
        if not samples and contents.text_statistics[0]:
            _log.warning(
                "The query model is not checked, since the index's sample texts are gone. Reindex with text=."
            )
        rows = np.array(list(samples), np.int64)
        return Rows(contents.ids_of(rows), contents.vectors_of(rows)), [list(samples.values())]
    ids = contents.ids_of(keywords.sample_rows(contents.live_rows()))
    found = view.fetch(ids, None, keywords.columns, vectors=True)
    if found.columns is None:
        return Rows(ids[:0]), []
    choices = dict.fromkeys([keywords.columns, *((name,) for name in keywords.columns)])
    return found, [column_texts(found.columns, names) for names in choices]
