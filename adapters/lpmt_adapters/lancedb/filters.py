"""Turns structured conditions into LanceDB's own filters. Values are only ever written by LanceDB's ``lit``."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from lancedb.expr import Expr, col, lit

from lpmt_adapters.lancedb.layout import sql_name
from lpmt_adapters.support.columns import Field, element_type
from lpmt_adapters.support.id_filters import COMPARISONS, JUNCTIONS
from lpmt_plugin import InputError
from lpmt_plugin.store import NULL_TESTS, Condition, Junction


def sql_of(where: Any) -> str:
    """The text of a filter."""
    if not isinstance(where, str | Expr):
        raise InputError(f'A LanceDB filter is SQL, such as "price < 20"; got {type(where).__name__}.')
    return where if isinstance(where, str) else where.to_sql()


def compile_conditions(conditions: Sequence[Condition], fields: Mapping[str, Field]) -> Expr | str:
    """An expression; or SQL for what an expression cannot say: a field of a struct, a null, or a list's elements."""
    try:
        tests = [_test(fields[column], sign, value) for column, sign, value in conditions]
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The filter's values cannot be used: {error}") from error
    return joined("and", tests) if tests else lit(True)


def joined(junction: Junction, tests: Sequence[Expr | str]) -> Expr | str:
    """They are joined by halves, since LanceDB overflows its stack on a long chain."""
    if len(tests) == 1:
        return tests[0]
    first = joined(junction, tests[: len(tests) // 2])
    second = joined(junction, tests[len(tests) // 2 :])
    if isinstance(first, Expr) and isinstance(second, Expr):
        return JUNCTIONS[junction](first, second)
    return f"({sql_of(first)}) {junction.upper()} ({sql_of(second)})"


def id_test(field: Field, ids: list[Any], as_expression: bool) -> Expr | str:
    """The test for a list of ids. SQL is several times quicker to build than an expression."""
    if as_expression or len(field.path) > 1 or not ids or isinstance(ids[0], str):
        return _test(field, "in", ids)
    return f"{sql_name(field.path)} IN ({','.join(map(str, ids))})"


def _test(field: Field, sign: str, value: Any) -> Expr | str:
    if sign in NULL_TESTS:
        return f"{sql_name(field.path)} {'IS NULL' if sign == 'is null' else 'IS NOT NULL'}"
    if sign.startswith("not "):
        opposite = sql_of(_test(field, sign.removeprefix("not "), value))
        return f"{sql_name(field.path)} IS NOT NULL AND ({opposite}) IS NOT TRUE"
    if sign == "contains":
        return f"array_has({sql_name(field.path)}, {_literal(value, element_type(field)).to_sql()})"
    values = [_literal(each, field.type) for each in (value if sign == "in" else [value])]
    if len(field.path) == 1:
        column = col(field.path[0])
        return column.isin(values) if sign == "in" else COMPARISONS[sign](column, values[0])
    operator = "IN" if sign == "in" else next(known for known in COMPARISONS if known == sign)
    listed = ", ".join(each.to_sql() for each in values)
    return f"{sql_name(field.path)} {operator} ({listed})" if values else "false"


def _literal(value: Any, kind: pa.DataType) -> Expr:
    """SQL reads 19.99 beside a float32 column as the nearest float32, and an expression does not by itself."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if (is_number and pa.types.is_floating(kind)) or (isinstance(value, str) and pa.types.is_temporal(kind)):
        return lit(float(value) if is_number else value).cast(kind)
    return lit(value)
