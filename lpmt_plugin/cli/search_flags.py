"""The options of a search that ``search``, ``compare``, ``evaluate`` and ``tune`` share, and their filters."""

import re
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Annotated, Any, cast

from typer import Option

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.errors import InputError
from lpmt_plugin.filters import Condition, Operator, filter_from_json, joined
from lpmt_plugin.models import cross_encoder

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)"
_HOURS = {"h": 1, "d": 24, "w": 7 * 24, "y": 365 * 24}


@dataclass(frozen=True)
class SearchFlags:
    where: Annotated[
        str | None, Option(help="A filter: JSON with and, or and not; or SQL, for LanceDB and PostgreSQL.")
    ] = None
    filters: Annotated[
        list[str] | None, Option("--filter", help="A test for any store, such as 'price<20'. Repeatable.")
    ] = None
    group_by: Annotated[str | None, Option(help="A column, such as a chunk's document.")] = None
    group_size: Annotated[
        int | None, Option(help="The most rows to return for each value of --group-by; 1 by default.")
    ] = None
    goal: options.Goal = None
    query_type: Annotated[
        str | None,
        Option(
            metavar="vector|hybrid", help="Whether to look for a query's words; yes if the index has text."
        ),
    ] = None
    scorer: Annotated[str | None, Option(help="A cross-encoder for a second stage: a name or a folder.")] = (
        None
    )
    scorer_budget: Annotated[
        int | None, Option(help="The most rows that the scorer reads; 20 by default.")
    ] = None
    scorer_text: Annotated[
        list[str] | None, Option(help="A column for the scorer to read, if not the indexed text. Repeatable.")
    ] = None
    boost: Annotated[
        list[str] | None,
        Option(metavar="COLUMN[=WEIGHT]", help="Prefer high values of a column. Repeatable."),
    ] = None
    decay: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=HALF_LIFE[@ORIGIN]", help="Prefer near values, as in date=30d or price=5@20."),
    ] = None
    diversity: Annotated[
        float | None, Option(help="From 0 to 1: hold back rows that resemble earlier ones.")
    ] = None
    max_distance: Annotated[float | None, Option(help="Return no row beyond this plain distance.")] = None

    def arguments(self) -> dict[str, Any]:
        """Those that were given, under the names of ``Searcher.search``. A scorer is loaded now."""
        given = asdict(self)
        given["where"] = _filter(self.where, given.pop("filters") or [])
        given["boost"] = [*map(_boost, self.boost or ()), *map(_decay, given.pop("decay") or ())] or None
        given["scorer"] = None if self.scorer is None else cross_encoder(self.scorer)
        return {name: value for name, value in given.items() if value is not None}


def _filter(where: str | None, tests: list[str]) -> Any:
    filters: list[Any] = list(map(_condition, tests))
    if where and where.lstrip().startswith(("{", "[")):
        filters.append(filter_from_json(options.parse_value(where)))
    elif where and filters:
        raise InputError("Give either --where with SQL or --filter, not both.")
    return joined("and", filters) if filters else where


def _condition(text: str) -> Condition:
    if null_test := re.fullmatch(r"\s*([^<>=!]+?)\s+is\s+(not\s+)?null\s*", text, re.IGNORECASE):
        return Condition(null_test[1], "is not null" if null_test[2] else "is null")
    if match := re.fullmatch(
        r"\s*([^<>=!]+?)\s*(<=|>=|!=|<>|==?|<|>|\b(?:not\s+)?(?:in|contains)\b)\s*(.+)", text
    ):
        quoted = re.fullmatch(r"'([^']*)'\s*", match[3])
        sign = " ".join(match[2].split()).replace("==", "=").replace("<>", "!=")
        value = quoted[1] if quoted else options.parse_value(match[3].strip())
        if (condition := Condition(match[1], cast(Operator, sign), value)).is_well_formed():
            return condition
    raise InputError(
        f"Cannot read the filter {text!r}. Write it as price<20, colour=red, 'id not in [1, 2]', 'tags contains red' "
        "or 'note is null'."
    )


def _boost(text: str) -> Any:
    if not (match := re.fullmatch(rf"([^=]+)(?:=\s*({_NUMBER}))?", text.strip())):
        raise InputError(
            f"Cannot read --boost {text!r}. Write a column's name, or add a weight, as in views=0.3."
        )
    return lpmt_plugin.Boost(match[1].strip(), weight=float(match[2] or 1))


def _decay(text: str) -> Any:
    if not (match := re.fullmatch(rf"([^=]+)=\s*({_NUMBER})([hdwy]?)(?:@(.+))?", text.strip())):
        raise InputError(
            f"Cannot read --decay {text!r}. For dates, write date=30d with h, d, w or y, or date=30d@2025-03-31. "
            "For numbers, write the half-life and the best value, as in price=5@20."
        )
    column, number, unit, origin = match.groups()
    try:
        half_life = timedelta(hours=float(number) * _HOURS[unit]) if unit else float(number)
    except OverflowError as error:
        raise InputError(f"The half-life in --decay {text!r} is too long.") from error
    return lpmt_plugin.Decay(column.strip(), half_life, origin=origin and options.parse_value(origin))
