"""The filter that each query is searched under: one that the caller gives, or one from the queries' table."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.saved_filters import SavedFilter, restored_filter
from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.store import BATCH_ROWS, Store
from lpmt_plugin.trials.trial import Judgement, Trial


class QueryFilters:
    """``where`` applies to every query, in place of those that were ``saved``, which are JSON texts by query id."""

    def __init__(self, store: Store, where: Any, saved: Mapping[int | str, str]) -> None:
        self._store = store
        self._texts = saved if where is None else {}
        self._by_text = {text: restored_filter(text, store) for text in dict.fromkeys(self._texts.values())}
        self._by_text[""] = SavedFilter.of(where, store).where

    def __bool__(self) -> bool:
        return any(where is not None for where in self._by_text.values())

    def of(self, query_id: int | str) -> Any:
        """In the store's own form; None for no filter."""
        return self._by_text[self._texts.get(query_id, "")]

    def applied(self, trial: Trial) -> Trial:
        """The trial in which a row that fails a query's filter is neither ranked nor missed."""
        gallery = trial.gallery
        view = self._store.view()

        @cache
        def failing(text: str) -> Array:
            mask = np.ones(len(gallery), np.bool_)
            for start, stop in row_blocks(len(gallery), BATCH_ROWS):
                passing = view.fetch(gallery.ids.take(np.arange(start, stop)), self._by_text[text])
                mask[gallery.ids.rows_of(passing.ids)] = False
            return mask

        masks = [failing(self._texts.get(id_, "")) for id_ in trial.query_ids]
        if all(mask.all() for mask in masks):
            raise InputError("No row passes the queries' filter, so there is nothing to measure.")

        def judge(query: int) -> Judgement:
            judgement = trial.judge(query)
            gains = np.where(masks[query], 0, judgement.gains)
            return judgement._replace(gains=gains, ignored=judgement.ignored | masks[query])

        return trial._replace(judge=judge)
