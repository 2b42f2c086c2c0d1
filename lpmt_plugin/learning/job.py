"""``learn``: the batch job that adds judged queries or clicks to an index, or removes them."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from lpmt_plugin.build.identity import check_judged_vectors
from lpmt_plugin.build.regression import FEWEST_QUERIES, HeldOut, with_judgements
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.judgements import Judgements
from lpmt_plugin.embedding import Embed
from lpmt_plugin.errors import InputError
from lpmt_plugin.index import Index
from lpmt_plugin.index_files import format as index_format
from lpmt_plugin.index_files.addresses import StrPath, index_location
from lpmt_plugin.learning.click_model import checked_bias
from lpmt_plugin.learning.labels import Labels, merged
from lpmt_plugin.learning.sources import Sources
from lpmt_plugin.runtime.executor import Executor, Progress
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.store import Store

_SPOILED = 0.8
"""New judgements are refused if the gain clearly falls below this share of what it was."""

_log = logging.getLogger("lpmt_plugin")


@dataclass(frozen=True, kw_only=True)
class LearnReport:
    """What a job did. Only ``"learned"`` and ``"forgot"`` publish a generation, and ``verdict`` says why in a sentence.

    ``queries`` and ``judgements`` are what the index holds afterwards. ``held_out`` has the measurements by query type.
    ``position_bias`` is the chance that each of the first ten positions is looked at, if there were clicks.
    """

    action: Literal["learned", "forgot", "unchanged", "rejected"]
    verdict: str
    generation: int = 0
    queries: int = 0
    judgements: int = 0
    held_out: Mapping[str, HeldOut] = field(default_factory=dict)
    position_bias: Sequence[float] | None = None
    notes: tuple[str, ...] = ()
    seconds: float = 0.0

    @property
    def published(self) -> bool:
        return self.action in ("learned", "forgot")


def learn(
    store: Store,
    path: StrPath,
    *,
    queries: Any = None,
    qrels: Any = None,
    clicks: Any = None,
    position_bias: Sequence[float] | None = None,
    forget: Any = None,
    skip_unknown: bool = False,
    embed: Embed | None = None,
    check_embed: bool = True,
    threads: int | None = None,
    progress: Progress | None = None,
) -> LearnReport:
    """Add judgements to the index at ``path``, if they improve the results of queries that are held out.

    The store is not changed, and readers may go on searching throughout.

    Args:
        queries, qrels: as ``evaluate`` takes them. Texts beside the vectors are used too.
        clicks: a table or a file with a row for each result shown: query_id, doc_id, position (from 1) and clicked.
            Or a UBI log, as a folder or a list of files, which has its own queries.
        position_bias: the chance that each position is looked at. By default it is estimated from the log.
        forget: queries to remove from the index, by their texts or their vectors; or True for all.
        skip_unknown: leave out judgements whose query was not given or whose row is not indexed, and do not stop.
        embed, check_embed: the model for queries that are only texts, as in ``Searcher``.
        threads, progress: as in ``reindex``.
    """
    started = time.perf_counter()
    if sum(each is not None and each is not False for each in (qrels, clicks, forget)) != 1:
        raise InputError("Give one of qrels, clicks and forget.")
    if position_bias is not None and clicks is None:
        raise InputError("position_bias describes a click log. Give clicks too.")
    if queries is not None and qrels is None and clicks is None:
        raise InputError("Give the queries that are to be forgotten as forget itself, and leave out queries.")
    bias = checked_bias(position_bias)
    executor = Executor(threads, progress)
    location = index_location(path)
    location.manifest()  # a missing index is reported before its folder is made
    with location.writing() as writer:
        saved, manifest = index_format.load(location, verify=True)
        searcher = Searcher(store, Index(saved), embed=embed, check_embed=check_embed, expect_writes=False)
        contents = searcher.index.contents
        sources = Sources(store, contents, embed, skip_unknown)
        if qrels is not None:
            judgements, report = _add(sources.from_qrels(queries, qrels), contents, executor)
        elif clicks is not None:
            judgements, report = _add(sources.from_clicks(queries, clicks, bias), contents, executor)
        else:
            judgements, report = _forget(forget, sources, executor)
        generation = manifest["generation"]
        if report.published:
            files = {
                name: file
                for name, file in manifest["files"].items()
                if not index_format.is_judgement_file(name)
            }
            # Forgotten queries may lie in the base's folder, which is removed only once no generation shares it.
            unchanged = files if report.action == "learned" else None
            generation = index_format.publish(replace(saved, judgements=judgements), writer, unchanged)
        else:
            _log.warning("%s", report.verdict)
    return replace(
        report,
        generation=generation,
        queries=len(judgements or ()),
        judgements=len(judgements.labels) if judgements else 0,
        position_bias=None if sources.position_bias is None else sources.position_bias.tolist(),
        notes=tuple(sources.notes),
        seconds=time.perf_counter() - started,
    )


def _add(new: Labels, contents: Contents, executor: Executor) -> tuple[Judgements | None, LearnReport]:
    """The judgements that the index is to have, and why."""
    check_judged_vectors(contents, new.vectors, new.queries, new.rows, new.labels)
    before = contents.judgements
    whole = merged([Labels.held_by(contents), new] if before else [new], contents)
    assert whole is not None
    if before and _is_learned(whole, contents):
        verdict = "Nothing was published, because the index already has all of these queries and judgements."
        return before, LearnReport(action="unchanged", verdict=verdict)
    after, held_out = with_judgements(whole, contents, executor)
    if objection := _objection(held_out, before, after):
        verdict = f"Nothing was published, because {objection}."
        return before, LearnReport(action="rejected", verdict=verdict, held_out=held_out)
    helped = " and ".join(kind for kind, each in held_out.items() if each.helps)
    verdict = f"The judgements improve {helped} search, and were published."
    return after, LearnReport(action="learned", verdict=verdict, held_out=held_out)


def _is_learned(judgements: Judgements, contents: Contents) -> bool:
    """Whether the index has just these judgements, and a regression for each kind of search that they can serve."""
    held = contents.judgements
    assert held is not None
    arrays = ("vectors", "offsets", "slots", "labels", "showings")
    return (
        all(np.array_equal(getattr(held, name), getattr(judgements, name)) for name in arrays)
        and np.array_equal(held.listed_ids(), judgements.listed_ids())
        and held.listed_texts() == judgements.listed_texts()
        and ("hybrid" in held.regressions or contents.keywords is None or not held.has_texts())
    )


def _objection(held_out: Mapping[str, HeldOut], before: Judgements | None, after: Judgements) -> str | None:
    if not held_out:
        return f"fewer than {FEWEST_QUERIES} queries have a relevant row, which is too few to show a gain"
    if not any(each.helps for each in held_out.values()):
        best = max(each.gain for each in held_out.values())
        return (
            f"queries that were held out show no clear and safe gain: {100 * best.mean:+.1f} points of nDCG@10, with a "
            f"95% interval from {100 * best.low:+.1f} to {100 * best.high:+.1f}. More judged queries may show one"
        )
    # New queries that gain nothing lower the mean gain, but not the sum.
    for kind, each in held_out.items():
        if before and kind in before.regressions:
            earlier = before.regressions[kind].gain
            if earlier and each.gain.high * len(after) < _SPOILED * earlier * len(before):
                return (
                    f"the new judgements spoil the earlier ones. The gain in {kind} search would fall from "
                    f"{100 * earlier:.1f} to {100 * each.gain.mean:.1f} points of nDCG@10"
                )
    return None


def _forget(forget: Any, sources: Sources, executor: Executor) -> tuple[Judgements | None, LearnReport]:
    """The rest are kept whether they help or not. If they do not, they have no effect until more are learned."""
    contents = sources.contents
    if contents.judgements is None:
        return None, LearnReport(action="unchanged", verdict="The index has no judged queries to forget.")
    held = Labels.held_by(contents)
    is_all = forget is True or (isinstance(forget, str) and forget == "all")
    is_named = np.ones(len(held.vectors), np.bool_) if is_all else sources.named_among(held, forget)
    rest = merged([held.pick(~is_named[held.queries])], contents)
    after, held_out = (None, {}) if rest is None else with_judgements(rest, contents, executor)
    verdict = f"Queries that were forgotten: {is_named.sum():,}."
    if after and not after.helps():
        verdict += " The others show no clear gain, so they have no effect until more are learned."
    return after, LearnReport(action="forgot", verdict=verdict, held_out=held_out)
