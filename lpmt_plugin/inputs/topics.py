"""Queries in a text file with no header: one a line, alone or after its id, as TREC and MS MARCO keep their topics."""

import re
from pathlib import Path

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.tables import Columns

_NUMBERS = re.compile(r"[-+.,;eE\d\s\[\]]+")
_AFTER_TAB = re.compile(r"(\S+)\s*\t([^\t]+)")
_AFTER_MARK = re.compile(r"(\d+)\s*[:;,|](?!\d)(.+)")
_AFTER_SPACE = re.compile(r"(\d+)[.)]?\s(.+)")
_FEWEST_NUMBERED = 3
"""One or two queries may well begin with a number, such as a year."""
_LONGEST_NAME = 2
"""The most words in a column's name, as in "query text"."""


def columns_of_lines(lines: list[str], path: Path) -> Columns:
    """The columns ``vector``; ``text``; or ``id`` and one of those. The lines are stripped, and none is empty."""
    if all(map(_NUMBERS.fullmatch, lines)):
        return {"vector": lines}
    if any(line.lower().startswith(("<top>", "<topic ")) for line in lines):
        raise InputError(
            f"{path} holds topics in TREC's markup. Save each as a line: its id, a tab and its text."
        )
    if any("\t" in line for line in lines):
        if odd := [line for line in lines if not _AFTER_TAB.fullmatch(line)]:
            raise InputError(
                f"{path} has tabs, but the line {odd[0]!r:.60} is not an id, a tab and a text. Correct it, or add a "
                "header that names the columns 'id' and 'text'."
            )
        return _split(lines, _AFTER_TAB)
    if _are_numbered(lines, _AFTER_MARK):
        return _split(lines, _AFTER_MARK)
    if _are_numbered(lines, _AFTER_SPACE):
        raise InputError(
            f"Every line of {path} begins with a number, which may be its id or a part of its text. Put a tab after "
            "each id, or else add a first line 'text'."
        )
    return {"text": lines}


def _are_numbered(lines: list[str], form: re.Pattern[str]) -> bool:
    """Whether every line has this form, with a number of its own."""
    numbers = {match[1] for line in lines if (match := form.fullmatch(line))}
    return len(numbers) == len(lines) >= _FEWEST_NUMBERED


def _split(lines: list[str], form: re.Pattern[str]) -> Columns:
    matches = [match for line in lines if (match := form.fullmatch(line))]
    numbered = [match for match in matches if re.search(r"\d", match[1])]
    if numbered and numbered == matches[1:] and len(matches[0][2].split()) <= _LONGEST_NAME:
        matches = numbered  # the first line is a header with names of its own
    values = [_unquoted(match[2].strip()) for match in matches]
    name = "vector" if all(map(_NUMBERS.fullmatch, values)) else "text"
    return {"id": [_unquoted(match[1]) for match in matches], name: values}


def _unquoted(cell: str) -> str:
    """A spreadsheet quotes whole cells. Topics also have stray quotes, which a CSV reader would refuse."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', cell) else cell
