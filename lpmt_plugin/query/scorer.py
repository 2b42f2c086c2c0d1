"""A second-stage scorer as the caller gives it, and the checks on what it returns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.vectors import from_tensor
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_SCORER_BUDGET, checked_count, checked_number
from lpmt_plugin.query.row_values import DerivedKey, RowValue, check_row_value

DEFAULT_BUDGET = 20


class Scorer(NamedTuple):
    model: Any
    """A function of a query and a list of texts, or a cross-encoder of sentence-transformers or fastembed."""
    budget: int
    weight: float | None
    texts: tuple[RowValue, ...]
    """Where the parts of a row's text are. With none, they are in the index's text columns."""

    @staticmethod
    def checked(
        model: Any,
        budget: int | None = None,
        text: Any = None,
        contents: Contents | None = None,
        weight: float | None = None,
    ) -> "Scorer":
        if not (callable(model) or hasattr(model, "predict") or hasattr(model, "rerank")):
            raise InputError(
                f"scorer must be a function of a query and a list of texts, or a cross-encoder; got {model!r:.60}."
            )
        budget = checked_count(
            "scorer_budget", DEFAULT_BUDGET if budget is None else budget, 1, MAX_SCORER_BUDGET
        )
        if weight is not None:
            weight = checked_number("scorer_weight", weight, 0, 1)
        if text is None:
            text = () if contents is None or contents.keywords is None else contents.keywords.columns
        texts = (
            tuple(text) if isinstance(text, list | tuple) and not isinstance(text, DerivedKey) else (text,)
        )
        for each in texts:
            check_row_value("scorer_text", each)
        return Scorer(model, budget, weight, texts)

    def scores(self, query: str, texts: list[str]) -> Array:
        """A finite number for each text. Higher is better."""
        try:
            given = self._call(query, texts)
            scores = np.asarray(
                list(given) if isinstance(given, Iterator) else from_tensor(given), np.float64
            )
        except Exception as error:
            raise InputError(f"The scorer failed with {type(error).__name__}: {error}") from error
        if scores.size != len(texts):
            raise InputError(
                f"The scorer returned {scores.size:,} scores for {len(texts):,} texts. It must return one for each."
            )
        if not np.isfinite(scores).all():
            raise InputError(
                "The scorer returned NaN, infinity or None. Every score must be a finite number."
            )
        return scores.ravel()

    def _call(self, query: str, texts: list[str]) -> Any:
        # The methods come first, since a PyTorch model can be called too.
        if hasattr(self.model, "predict"):
            return self.model.predict([(query, text) for text in texts])
        return getattr(self.model, "rerank", self.model)(query, texts)
