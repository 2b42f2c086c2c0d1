"""What a page shows of a row: some of its columns as text, and its images as thumbnails."""

import base64
import io
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lpmt_plugin.errors import InputError, needs_extra
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.inputs.label_files import read_keyed_table
from lpmt_plugin.inputs.tables import find_column, missing_column
from lpmt_plugin.store import Store

_MOST_CHARACTERS = 20_000
_THUMBNAIL_SIDE = 240
_DEFAULT_COLUMNS = 3
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")


class Card(NamedTuple):
    id: str
    texts: list[tuple[str, str]]
    """Each column's name and text."""
    images: list[str]
    """Data URLs of JPEG thumbnails."""

    @staticmethod
    def of_query(id_: object, text: str | None) -> "Card":
        return Card(str(id_), [("query", _shortened(text))] if text else [], [])


class CardReader:
    """Reads the named columns from the store, or from a table keyed by id.

    With no names at all, the first three columns of text are shown.
    """

    def __init__(
        self,
        store: Store,
        columns: Sequence[str] | None,
        image_columns: Sequence[str],
        row_file: str | os.PathLike[str] | None,
    ) -> None:
        texts, images = (
            [names] if isinstance(names, str) else list(names or ()) for names in (columns, image_columns)
        )
        self._store = store
        self._images = images
        self._id_column = store.options.get("id_column", "id")
        self._named = None if columns is None and not images else list(dict.fromkeys(texts + images))
        self._from_file = None if row_file is None else self._read_file(Path(row_file))
        if self._named and row_file is None:
            store.view().fetch(as_ids([]), columns=self._named)  # a wrong name shows now, not after the work

    def _read_file(self, path: Path) -> dict[str, dict[str, Any]]:
        ids, table = read_keyed_table(path, [self._id_column, "id", "_id"])
        if len(set(ids)) < len(ids):
            raise InputError(
                f"{path} has an id twice, so it is unclear which row to show. Remove the repeats."
            )
        found = {name: find_column(table, [name]) for name in (table if self._named is None else self._named)}
        if missing := [name for name, own in found.items() if own is None]:
            raise missing_column(missing[0], table, path)
        return {
            id_: {name: table[str(own)][row] for name, own in found.items()} for row, id_ in enumerate(ids)
        }

    def read(self, ids: Iterable[int | str]) -> dict[int | str, Card]:
        """A row that is gone has only its id."""
        ids = list(dict.fromkeys(ids))
        cells = self._cells(ids)
        names = self._named
        if names is None:
            held = (name for row in cells.values() for name, cell in row.items() if isinstance(cell, str))
            names = [name for name in dict.fromkeys(held) if name != self._id_column][:_DEFAULT_COLUMNS]
        return {
            id_: self._card(str(id_), {name: cells.get(str(id_), {}).get(name) for name in names})
            for id_ in ids
        }

    def read_queries(
        self, ids: Sequence[int | str], texts: Mapping[int | str, str], rows: Mapping[int | str, int | str]
    ) -> dict[int | str, Card]:
        """A query shows its own text. Without one, it shows the stored row that ``rows`` says it is."""
        stored = {id_: rows[id_] for id_ in ids if id_ in rows and not texts.get(id_)}
        cards = self.read(stored.values())
        return {
            id_: cards[stored[id_]] if id_ in stored else Card.of_query(id_, texts.get(id_)) for id_ in ids
        }

    def notes_on(self, cards: Sequence[Card]) -> list[str]:
        """What the user asked to see, and these cards do not show."""
        if not cards or any(card.images for card in cards):
            return []
        if self._images:
            return [
                "None of the images could be read. A path must be absolute, or start at the current folder."
            ]
        filled = {name for card in cards for name, _ in card.texts}
        if not filled:
            return ["The page shows only ids. Name columns to show, with a row file if the store has none."]
        empty = [name for name in self._named or () if name not in filled]
        return [f"No row on the page has a value in {', '.join(empty)}. Check the names."] if empty else []

    def _cells(self, ids: list[int | str]) -> dict[str, dict[str, Any]]:
        if self._from_file is not None:
            return {str(id_): self._from_file.get(str(id_), {}) for id_ in ids}
        if not ids or self._named == []:
            return {}
        rows = self._store.view().fetch(as_ids(ids), columns=self._named)
        return (
            {}
            if rows.columns is None
            else dict(zip(map(str, rows.ids.tolist()), rows.columns.to_pylist(), strict=True))
        )

    def _card(self, id_: str, cells: dict[str, Any]) -> Card:
        card = Card(id_, [], [])
        for name, cell in cells.items():
            # A Hugging Face data set holds an image so.
            if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:
                cell = cell["bytes"] or cell["path"]
            if cell is None or cell == "":
                continue
            if name not in self._images and not isinstance(cell, bytes):
                card.texts.append(
                    (name, _shortened(", ".join(map(str, cell)) if isinstance(cell, list) else str(cell)))
                )
            elif (image := _thumbnail(cell)) is not None:
                card.images.append(image)
            else:
                card.texts.append(
                    (name, _shortened(f"(no readable image) {cell if isinstance(cell, str) else ''}"))
                )
        return card


def _shortened(text: str) -> str:
    left_out = len(text) - _MOST_CHARACTERS
    return text if left_out <= 0 else f"{text[:_MOST_CHARACTERS]}… ({left_out:,} more characters)"


def _thumbnail(cell: Any) -> str | None:
    """From an image's bytes, its data URL or its file's path. Nothing is downloaded, and only pixels are copied."""
    with needs_extra("report"):
        from PIL import Image, ImageOps

    try:
        if isinstance(cell, str) and cell.startswith("data:"):
            cell = base64.b64decode(cell.partition(",")[2])
        if not isinstance(cell, bytes) and not (cell := Path(cell).expanduser()).is_file():
            return None
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            opened = Image.open(io.BytesIO(cell) if isinstance(cell, bytes) else cell, formats=_FORMATS)
        with opened:
            opened.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
            image = ImageOps.exif_transpose(opened).convert("RGBA")
    except (OSError, ValueError, TypeError, RuntimeError, SyntaxError, Image.DecompressionBombError, Warning):
        return None
    out = io.BytesIO()
    Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB").save(
        out, "JPEG", quality=80
    )
    return f"data:image/jpeg;base64,{base64.b64encode(out.getvalue()).decode()}"
