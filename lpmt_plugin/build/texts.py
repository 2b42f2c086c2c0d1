"""Where the rows' texts come from, and how a scan turns them into a keyword index."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lpmt_plugin.build.keyword_index import TextSpool, merged
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.keywords import Keywords
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.columns import take_rows
from lpmt_plugin.inputs.ids import join_ids, positions_in
from lpmt_plugin.inputs.texts import as_texts, column_texts
from lpmt_plugin.inputs.vectors import is_arrow
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.store import Rows, StoreView

_MOST_COLUMNS = 64
_LONGEST_SAMPLE = 8000
"""In characters. The samples lie in the manifest, whose size is limited, and few models read further."""


class TextSource(ABC):
    """The texts of a store's rows. One object serves one job, or one catch-up."""

    columns: tuple[str, ...] = ()
    """Those that a scan must read."""

    def __init__(self) -> None:
        self._spool: TextSpool | None = None

    @abstractmethod
    def texts_of(self, rows: Rows) -> list[str] | None:
        """None if the texts are known to the index alone."""

    def check(self, view: StoreView, previous: Contents | None) -> None:  # noqa: B027 - not every source can be wrong
        """Refuse a source that does not fit the store, or the index that it would replace."""

    def read(self, batch: Rows, folder: Path | None) -> None:
        """Take the texts of a scan's next batch. With ``folder``, they wait in a file there."""
        self._spool = self._spool or TextSpool(folder)
        self._spool.add(self.texts_of(batch) or ())

    def refreshed(self, contents: Contents) -> Contents:
        """The last step of a refresh that has put this source's changes into the delta."""
        return contents

    def keywords(self, scan_positions: Array, workspace: Workspace) -> Keywords:
        """The keyword index of the rows at these positions of the scan that was read."""
        parts = (self._spool or TextSpool(None)).analysed(workspace)
        self._spool = None
        return Keywords(self.columns, (merged(parts, scan_positions, workspace),))


class ColumnTexts(TextSource):
    """Columns of the store. With ``strict``, a column that holds no text is refused."""

    def __init__(self, columns: Sequence[str], strict: bool) -> None:
        super().__init__()
        self.columns = tuple(dict.fromkeys(columns))
        self._strict = strict

    def texts_of(self, rows: Rows) -> list[str]:
        if rows.columns is None:
            return [""] * len(rows.ids)
        return column_texts(rows.columns, self.columns, self._strict)

    def check(self, view: StoreView, previous: Contents | None) -> None:
        for name in self.columns:
            if self._strict and not view.has_column(name) and view.count():
                raise InputError(f"No row has a value for the text column {name!r}. Check the name.")
        if previous is not None and not self._strict:
            check_text_columns(previous, view)


class GivenTexts(TextSource):
    """Pairs of an id and its text. A row that they leave out has no text."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        super().__init__()
        by_id = {str(id_): text for id_, text in pairs}
        self._by_id = dict(zip(by_id, as_texts(list(by_id.values()), "text=", strict=True), strict=True))
        self._read_ids: list[Array] = []

    def texts_of(self, rows: Rows) -> list[str]:
        return [self._by_id.get(str(id_), "") for id_ in rows.ids.tolist()]

    def read(self, batch: Rows, folder: Path | None) -> None:
        super().read(batch, folder)
        self._read_ids.append(batch.ids)

    def keywords(self, scan_positions: Array, workspace: Workspace) -> Keywords:
        ids = join_ids(self._read_ids)[scan_positions]
        if len(ids) and not any(str(id_) in self._by_id for id_ in ids):
            raise InputError(
                f"None of the ids in text= matches a row. They begin {list(self._by_id)[:3]!a}, and the "
                f"collection's begin {ids[:3].tolist()!a}."
            )
        keywords = super().keywords(scan_positions, workspace)
        return self._with_samples(keywords, np.arange(len(ids)), ids.take)

    def refreshed(self, contents: Contents) -> Contents:
        assert contents.keywords is not None
        return replace(
            contents, keywords=self._with_samples(contents.keywords, contents.live_rows(), contents.ids_of)
        )

    def _with_samples(self, keywords: Keywords, live: Array, ids_of: Callable[[Array], Array]) -> Keywords:
        rows = keywords.sample_rows(live)
        texts = [self._by_id[str(id_)][:_LONGEST_SAMPLE] for id_ in ids_of(rows).tolist()]
        return replace(keywords, samples=dict(zip(rows.tolist(), texts, strict=True)))

    def check(self, view: StoreView, previous: Contents | None) -> None:
        """Refuse to take the text from most of the rows that have one, as only the new rows' texts would."""
        if previous is None or previous.keywords is None:
            return
        rows = previous.live_rows()
        ids = previous.ids_of(rows[previous.keywords.lengths[rows] > 0])
        left_out = ids[[str(id_) not in self._by_id for id_ in ids.tolist()]]
        if 2 * len(left_out) > len(ids):
            count = np.count_nonzero(positions_in(view.passing_ids(), left_out) >= 0)
            if 2 * count > len(ids):
                raise InputError(
                    f"text= leaves out {count:,} rows that have a text in the index, and they would lose it. "
                    "Give every row's text, not only the new ones, and None for a row that no longer has one."
                )


class IndexedTexts(TextSource):
    """The texts that were once given by id. A row keeps its text for as long as it keeps its id and its vector."""

    def __init__(self, contents: Contents) -> None:
        super().__init__()
        self._contents = contents
        self._rows = [np.empty(0, np.int64)]

    def texts_of(self, rows: Rows) -> None:
        return None

    def keywords(self, scan_positions: Array, workspace: Workspace) -> Keywords:
        assert self._contents.keywords is not None
        rows = np.concatenate(self._rows)[scan_positions]
        if 2 * np.count_nonzero(rows >= 0) < min(len(rows), len(self._contents)):
            raise text_lost("most of the store's rows have other vectors than those that the index knows")
        earlier = self._contents.keywords.samples
        samples = {row: earlier[rows[row]] for row in np.flatnonzero(np.isin(rows, list(earlier))).tolist()}
        segments = self._contents.keywords.segments
        workspace.depend_on(self._contents.keywords.text_hashes)
        return Keywords((), (merged(segments, rows, workspace),), samples)

    def read(self, batch: Rows, folder: Path | None) -> None:
        contents = self._contents
        rows = contents.rows_of(batch.ids)
        prepared, verdicts = contents.collection.space.prepare_rows(batch, strict=False)
        self._rows.append(np.where(contents.unchanged(rows, prepared, verdicts), rows, -1))


def text_source(text: Any) -> TextSource | None:
    """The source that the ``text`` argument of ``reindex`` names."""
    if text is None:
        return None
    if hasattr(text, "items") and getattr(text, "ndim", 1) == 1:
        return GivenTexts(text.items())
    names = [text] if isinstance(text, str) else text
    are_names = isinstance(names, list | tuple) and all(isinstance(name, str) and name for name in names)
    if not are_names or not 0 < len(names) <= _MOST_COLUMNS:
        raise InputError(
            f"text= takes a column's name, a list of up to {_MOST_COLUMNS} names, or a mapping from id to text; "
            f"got {text!r:.60}. For a list of the texts themselves, give dict(zip(ids, texts))."
        )
    return ColumnTexts(names, strict=True)


def texts_for(text: Any, ids: Array) -> TextSource:
    """The source that the ``text`` argument of ``Index.build`` gives."""
    if hasattr(text, "keys") and not hasattr(text, "iloc"):
        return GivenTexts(text.items())
    if isinstance(text, str | bytes) or not hasattr(text, "__len__") or len(text) != len(ids):
        raise InputError(
            f"text= takes a text for each of the {len(ids):,} vectors, or a mapping from id to text; got {text!r:.60}."
        )
    return GivenTexts(zip(ids.tolist(), text.to_pylist() if is_arrow(text) else text, strict=True))


def indexed_source(contents: Contents) -> TextSource | None:
    """The source that the index was built from, if it has keywords."""
    if contents.keywords is None:
        return None
    columns = contents.keywords.columns
    return ColumnTexts(columns, strict=False) if columns else IndexedTexts(contents)


def check_text_columns(contents: Contents, view: StoreView) -> None:
    """Refuse a store that has lost a column from which the index's keywords come."""
    if contents.keywords is not None and contents.keywords.columns:
        try:
            view.fetch(contents.ids_of(contents.live_rows()[:1]), None, contents.keywords.columns)
        except InputError as error:
            raise InputError(
                f"The index's keywords can no longer be read from the store. {error} Reindex with the new column "
                "as text= (--text-column), or with drop_text=True (--drop-text)."
            ) from error


def with_columns(view: StoreView, batches: Iterable[Rows], columns: Sequence[str]) -> Iterator[Rows]:
    """Add columns to the rows in a store's record of changes. A row that has gone since then is left out."""
    for batch in batches:
        if not columns or len(batch.ids) == 0:
            yield batch
            continue
        found = view.fetch(batch.ids, None, columns)
        positions = positions_in(found.ids, batch.ids)
        if len(exist := np.flatnonzero(positions >= 0)):
            yield batch.take(exist)._replace(columns=take_rows(found.columns, positions[exist]))


def text_lost(reason: str) -> InputError:
    """The error for a rebuild that would lose the index's keywords."""
    return InputError(
        f"The index's keywords can be neither kept nor read again: {reason}. Nothing was changed. Give reindex the "
        "texts with text= (--text-column), or drop_text=True (--drop-text) to go without them."
    )
