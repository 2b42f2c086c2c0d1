"""The options of a search that ``search``, ``compare``, ``evaluate`` and ``tune`` share, and their filters."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, cast

from typer import Option

from lpmt_plugin.cli import options
from lpmt_plugin.errors import InputError
from lpmt_plugin.store import Condition, Operator


@dataclass(frozen=True)
class SearchFlags:
    where: Annotated[str | None, Option(help="An SQL filter, for LanceDB and PostgreSQL.")] = None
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
            metavar="vector|hybrid",
            help="Whether a query's words are looked for; they are if the index has text.",
        ),
    ] = None

    def arguments(self) -> dict[str, Any]:
        """Those that were given, under the names of ``Searcher.search``. The tests of --filter are conditions."""
        if self.where and self.filters:
            raise InputError("Give either --where or --filter, not both.")
        where = list(map(_condition, self.filters)) if self.filters else self.where
        given = {
            "where": where,
            "group_by": self.group_by,
            "group_size": self.group_size,
            "goal": self.goal,
            "query_type": self.query_type,
        }
        return {name: value for name, value in given.items() if value is not None}


def _condition(text: str) -> Condition:
    if null_test := re.fullmatch(r"\s*([^<>=!]+?)\s+is\s+(not\s+)?null\s*", text, re.IGNORECASE):
        return Condition(null_test[1], "is not null" if null_test[2] else "is null")
    if match := re.fullmatch(r"\s*([^<>=!]+?)\s*(<=|>=|!=|<>|==?|<|>|\bin\b|\bcontains\b)\s*(.+)", text):
        quoted = re.fullmatch(r"'([^']*)'\s*", match[3])
        sign = match[2].replace("==", "=").replace("<>", "!=")
        value = quoted[1] if quoted else options.parse_value(match[3].strip())
        if (condition := Condition(match[1], cast(Operator, sign), value)).is_well_formed():
            return condition
    raise InputError(
        f"Cannot read the filter {text!r}. Write it as price<20, colour=red, 'id in [1, 2]', 'tags contains red' "
        "or 'note is null'."
    )
