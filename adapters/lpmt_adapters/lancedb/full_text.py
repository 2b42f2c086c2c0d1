"""Turns a user's text into a full-text query that the table's indexes can answer."""

import operator
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from lancedb.query import FullTextQuery, PhraseQuery

from lpmt_plugin import InputError


def text_indexes(indexes: Iterable[Any]) -> dict[str, bool]:
    """The columns of these full-text indexes, and whether each index keeps the positions of words."""
    return {
        name: bool((index.index_details or {}).get("with_position"))
        for index in indexes
        for name in index.columns
    }


def text_query(text: Any, searched: Mapping[str, bool]) -> str | FullTextQuery:
    """A text in double quotes is a phrase if all the ``searched`` indexes keep positions, and otherwise its words."""
    if isinstance(text, FullTextQuery):
        return text
    if not isinstance(text, str):
        raise InputError(
            f"The text of a hybrid search is a string, or a query such as MatchQuery; got {type(text).__name__}."
        )
    if not (text.startswith('"') and text.endswith('"')):
        return text
    words = text.replace('"', " ")
    if not all(searched.values()) or text.count('"') != 2:
        return words
    phrases = [PhraseQuery(words, column) for column in searched]  # type: ignore[call-arg]
    return reduce(operator.or_, phrases)
