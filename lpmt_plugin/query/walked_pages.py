"""The pages of a batch whose request asks for nothing but the walk's first rows.

The scope is then the whole index, and the one signal is its own order. So no step has anything to decide for a single
query, and the whole batch is ranked in one call.
"""

from lpmt_plugin.graph.members import UNLIMITED
from lpmt_plugin.hits import Hits
from lpmt_plugin.query.request import Request, Source
from lpmt_plugin.query.walker import NO_STARTS, Queries
from lpmt_plugin.ranking.batch import UNPLACED, RankedBatch


def walked_pages(request: Request, source: Source, queries: Queries) -> list[Hits | None]:
    """Each query's page, or None for one whose walk ends too soon, so that the other steps are needed after all."""
    walker = source.walker
    contents = walker.contents
    depth = min(request.end, len(contents))
    blend = walker.blend(request.settings)
    if not (depth and blend.walk_weight and walker.ranks_alone):
        return [None] * len(queries.given)

    ranked = RankedBatch.empty(len(queries.given), depth)
    scratch = walker.borrow()
    walker.rank(
        scratch, contents.eligible, blend, queries.indexed, NO_STARTS, (UNLIMITED, depth), UNPLACED, ranked
    )
    walker.give_back(scratch)

    rows, scores, distances, counts = ranked
    ids = contents.ids_of(rows.ravel())
    plain_distances = contents.collection.space.plain_distances(distances.ravel())
    store = source.store if request.columns is None else None
    pages: list[Hits | None] = []
    for query, found in enumerate(counts.tolist()):
        page = slice(query * depth + request.offset, (query + 1) * depth)
        is_far = walker.far_test.is_far(queries.source[query], distances[query])
        hits = Hits(
            ids[page], scores[query, request.offset :], plain_distances[page], None, store, None, is_far
        )
        pages.append(hits if found == depth else None)
    return pages
