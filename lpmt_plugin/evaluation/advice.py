"""What to do after an evaluation, as a command that leaves the index ranking as the best method did."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Literal, TypeAlias

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.evaluation.results import TITLES, MethodResult, best_method
from lpmt_plugin.settings import BuildSettings, QuerySettings

_TUNE = "let `lpmt tune` look for a setting that helps"
_Model: TypeAlias = Literal["kept", "fitted", "dropped"]
"""What the advised job does with an ILIA model."""


def advise(
    methods: Mapping[str, MethodResult],
    settings: BuildSettings,
    query_settings: QuerySettings,
    indexed: Contents | None,
    fitted: bool,
    has_more_than_vectors: bool,
) -> str:
    """One or two sentences.

    Args:
        settings, query_settings: those that were measured, with reranking on.
        indexed: the index that the user has, if one was named.
        fitted: whether ILIA was fitted to given labels, and is not the index's own model.
        has_more_than_vectors: whether keywords, judgements or a scorer were measured. They work without reranking.
    """
    best = best_method(methods)
    in_use = method_in_use(indexed)
    if in_use not in methods:
        return (
            "The index has an ILIA model, which was not measured, so these figures call for no change to it."
        )
    on_trial = "lpmt" if in_use == "plain" else in_use
    if methods[on_trial].outcome == "undecided" and (best == "plain" or in_use != "plain"):
        return _to_judge_more(methods[on_trial], query_settings, indexed)
    if best != "plain":
        wanted = replace(query_settings, plain_weight=1) if best == "ilia" else query_settings
        model: _Model = "dropped" if best == "lpmt" else "fitted" if fitted else "kept"
        options = _options(settings, wanted, indexed, model)
        if model == "fitted":
            return f"Use {TITLES[best]}: give the same labels to {_command('reindex', options)}."
        if options:
            return f"Use {TITLES[best]}: run {_command('reindex', options)}."
        return f"Use {TITLES[best]}, as the index already does."
    if has_more_than_vectors:
        return f"LPMT did not clearly beat plain search. Add queries, or {_TUNE}."
    if indexed is None or in_use == "plain":
        return f"Keep plain search, or {_TUNE}."
    own = query_settings if in_use != "ilia" else replace(query_settings, plain_weight=1)
    if (settings, own) != (indexed.settings, indexed.query_settings):
        return f"Keep the index's own settings, or {_TUNE}."
    if methods[in_use].outcome == "no clear difference":
        return f"The index can stay as it is. Add queries to settle it, or {_TUNE}."
    options = _options(settings, replace(own, plain_weight=1), indexed, "dropped")
    return f"Go back to plain search with {_command('reindex', options)}, or {_TUNE}."


def method_in_use(indexed: Contents | None) -> str:
    """The name of the method by which an index ranks."""
    if indexed is None:
        return "plain"
    if indexed.query_settings.plain_weight == 1:
        return "ilia" if indexed.learned else "plain"
    return "ilia+lpmt" if indexed.learned else "lpmt"


def _to_judge_more(method: MethodResult, query_settings: QuerySettings, indexed: Contents | None) -> str:
    own = indexed.query_settings if indexed else QuerySettings()
    command = _command("compare", _changes(asdict(query_settings), asdict(own)))
    if not method.has_enough_queries:
        return f"Change nothing yet. Judge more queries with {command}."
    return (
        f"Change nothing yet. Judge both sides with {command}, and evaluate its files with the same index and "
        "settings. If the qrels do list every relevant row, say so with `--complete-qrels`."
    )


def _options(
    settings: BuildSettings, query_settings: QuerySettings, indexed: Contents | None, model: _Model
) -> list[str]:
    """Those of ``reindex`` that lead from the index, or from the defaults, to these settings."""
    start = (indexed.settings, indexed.query_settings) if indexed else (BuildSettings(), QuerySettings())
    held = asdict(start[0]) | asdict(start[1])
    drops_model = model == "dropped" and indexed is not None and indexed.learned is not None
    # A job that fits or drops a model changes the blend, and an index that was not named may have reranking off.
    if model == "fitted" or drops_model or indexed is None:
        held["plain_weight"] = None
    options = _changes(asdict(settings) | asdict(query_settings), held)
    return ["--drop-model", *options] if drops_model else options


def _changes(wanted: Mapping[str, object], held: Mapping[str, object]) -> list[str]:
    return [f"--set {name}={_spelled(value)}" for name, value in wanted.items() if value != held[name]]


def _spelled(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def _command(name: str, options: list[str]) -> str:
    return f"`{' '.join(['lpmt', name, *options])}`"
