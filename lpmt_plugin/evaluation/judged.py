"""Trials in which relevance comes from qrels, by the conventions of trec_eval and BEIR."""

from collections.abc import Callable, Sequence

import numpy as np

from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.alignment import aligned
from lpmt_plugin.evaluation.groups import RowGroups
from lpmt_plugin.inputs.qrels import Qrel
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.inputs.written_ids import stored_spellings
from lpmt_plugin.trials.trial import (
    FEWEST_QUERIES,
    Judgement,
    Notes,
    QuerySet,
    TagPairs,
    Trial,
    sample,
    without_same_group,
)

_MOST_ABSENT = 0.75
"""If a larger share of the relevant rows is not in the collection, the qrels are taken for another one's."""


def judged(
    collection: Collection,
    tags: Tags | None,
    queries: QuerySet,
    qrels: Sequence[Qrel],
    ignore_same: TagPairs | None,
    groups: RowGroups | None,
    most: int,
    notes: Notes,
    is_complete: bool,
) -> Trial:
    """A row's gain is its grade, and 0 without one. Such a row is unjudged, unless the qrels are complete.

    If the qrels name ``groups``, each row has the grade of its group. A query's own row is ignored, unless the qrels
    call it relevant.
    """
    names = [str(id_) for id_ in queries.ids]
    spelled = stored_spellings([each.query for each in qrels], lambda some: not set(names).isdisjoint(some))
    qrels = [each._replace(query=query) for each, query in zip(qrels, spelled, strict=True)]
    numbers, named, subjects, is_shifted = aligned(collection, queries, qrels, groups, notes)
    names_groups = subjects.kind == "groups"
    if names_groups:
        notes.append("The qrels name the values of group_by, so each row has the grade of its group.")
    # A subject is known by its number, or by its name if the collection lacks it.
    grades: dict[int, dict[int | str, float]] = {}
    for (_, name, grade), query, subject in zip(qrels, numbers.tolist(), named.tolist(), strict=True):
        own = grades.setdefault(query, {})
        key = subject if subject >= 0 else name
        own[key] = max(grade, own.get(key, grade))
    grades.pop(-1, None)
    relevant = {
        query: {key: grade for key, grade in own.items() if grade > 0}
        for query, own in sorted(grades.items())
    }
    absent = [key for own in relevant.values() for key in own if isinstance(key, str)]
    _refuse_mismatch(
        names, qrels, sum(map(bool, relevant.values())), absent, sum(map(len, relevant.values()))
    )

    matched = list(dict.fromkeys(zip((each.query for each in qrels), numbers.tolist(), strict=True)))
    respelled = 0 if is_shifted else sum(query >= 0 and names[query] != name for name, query in matched)
    notes.count_of(respelled, "Queries in the qrels that are matched by number, as 007 is to 7")
    notes.count_of(
        sum(query < 0 for _, query in matched), "Queries in the qrels that were not given, and are left out"
    )
    notes.count_of(len(names) - len(grades), "Queries that have no judgement, and are left out")
    notes.count_of(
        sum(not own for own in relevant.values()), "Judged queries that have no relevant row, and score 0"
    )
    repeats = (numbers >= 0).sum() - sum(map(len, grades.values()))
    notes.count_of(repeats, "Judgements that repeat a query and a row, of which the highest grade counts")
    notes.count_of(sum(each.grade < 0 for each in qrels), "Negative grades, which count as not relevant")
    notes.count_of(
        len(absent), f"Relevant {subjects.kind} that are not in the collection, and count as missed"
    )
    usable = sample(np.array(list(relevant)), most)
    notes.count_of(
        len(relevant) - len(usable), "Queries that are left out of the sample, which max_queries limits"
    )
    own_rows = {
        query: row
        for query in usable
        if (row := queries.own_rows[query]) >= 0 and (names_groups or row not in relevant[query])
    }
    notes.count_of(len(own_rows), "Queries that are stored rows, and whose own row is ignored as in BEIR")

    def judge_all(query: int) -> Judgement:
        held = {key: grade for key, grade in grades[query].items() if not isinstance(key, str)}
        graded = np.full(len(collection), np.nan)
        graded[list(held)] = list(held.values())
        graded = graded[subjects.of_rows]
        ignored = np.arange(len(collection)) == own_rows.get(query, -1)
        gains = np.where((graded > 0) & ~ignored, graded, 0)
        missed = [grade for key, grade in relevant[query].items() if isinstance(key, str)]
        has_grade = None if is_complete else ~np.isnan(graded)
        return Judgement(gains, ignored, missed, has_grade, subjects.of_rows)

    judge: Callable[[int], Judgement] = judge_all
    if ignore_same is not None:
        judge, before, after = without_same_group(judge_all, ignore_same, usable, notes)
        emptied = (before > 0) & (after == 0)
        notes.count_of(emptied.sum(), "Queries that are left out, because all their matches are ignored")
        if len(usable := usable[~emptied]) < FEWEST_QUERIES:
            raise InputError(
                f"ignore_same leaves only {len(usable)} queries, and at least {FEWEST_QUERIES} are needed."
            )
    if tags is not None and own_rows:
        # ILIA must not learn the label of a query.
        places = np.arange(len(collection))
        places[list(own_rows.values())] = -1
        tags = tags.placed(places, len(collection))
    ids = [queries.ids[query] for query in usable]
    return Trial(collection, tags, ids, queries.vectors[usable], lambda query: judge(usable[query]))


def _refuse_mismatch(
    names: list[str], qrels: Sequence[Qrel], answered: int, absent: list[str], relevant: int
) -> None:
    if answered < FEWEST_QUERIES:
        in_qrels = list(dict.fromkeys(each.query for each in qrels))
        raise InputError(
            f"Only {answered} of the queries have a relevant row in the qrels, and at least {FEWEST_QUERIES} must. The "
            f"queries' ids begin {names[:3]}, and those in the qrels {in_qrels[:3]}."
        )
    if len(absent) > _MOST_ABSENT * relevant:
        found = "None" if len(absent) == relevant else f"Only {relevant - len(absent):,} of {relevant:,}"
        raise InputError(
            f"{found} of the rows that the qrels call relevant are in the collection; {absent[0]!r} is not. Check the "
            "id column, and that no leading zeros were lost. For a part of a corpus, keep only that part's judgements. "
            "If the qrels name documents and the rows are their chunks, give group_by (--group-by)."
        )
