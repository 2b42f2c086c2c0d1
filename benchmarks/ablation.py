"""The seven sets with one part of LPMT taken away or changed."""

import numpy as np

from benchmarks.data import SEVEN_SETS, RetrievalSet, retrieval_set
from benchmarks.quality import HEADER, summary
from benchmarks.scoring import completed, plain_order, reranked, score
from benchmarks.tables import Tables, markdown
from lpmt_plugin import BuildSettings, Index, QuerySettings
from lpmt_plugin._util.arrays import Array
from lpmt_plugin.manifold.transport import relaxed_costs

VARIANTS: dict[str, tuple[BuildSettings | None, QuerySettings | None]] = {
    "defaults": (None, None),
    "no BCD: Gaussian weights": (BuildSettings(diffusion_rounds=1, diffusion_steps=1), None),
    "BCD with uniform β": (BuildSettings(diffusion_rounds=1, diffusion_steps=8), None),
    "BCD for 3 rounds of 8 steps": (BuildSettings(diffusion_rounds=3, diffusion_steps=8), None),
    "no LSE smoothing": (BuildSettings(smoothing_size=1), None),
    "no W₁: a link costs its length": (BuildSettings(direct_weight=1), None),
    "exact W₁": (BuildSettings(transport="exact"), None),
    "W₁ alone, without the length": (BuildSettings(direct_weight=0), None),
    "no whitening": (BuildSettings(whitening_rank=0), None),
    "no one-way penalty": (BuildSettings(one_way_penalty=1), None),
    "p = 1": (None, QuerySettings(hop_exponent=1)),
    "p = 2": (None, QuerySettings(hop_exponent=2)),
    "no guard": (None, QuerySettings(guard=False)),
    "as published": (BuildSettings.published(), QuerySettings.published()),
}


def _without_walk(data: RetrievalSet) -> list[Array]:
    """The nearest 1,000 rows, each scored as if the query linked to it directly."""
    index, plain = Index.build(data.gallery), plain_order(data.gallery, data.queries)
    walker, settings, share = index._walker, index.settings, index.query_settings.plain_weight
    graph, link_cost, scratch = walker.graph, walker.state_settings.link_cost, walker.borrow()
    heads = []
    for query, rows in zip(data.queries, plain[:, :1000], strict=True):
        nodes, transport = walker.contents.nodes_of(rows), np.empty(len(rows), np.float32)
        walker.place(scratch, query, nodes[:20])
        own = scratch.attachment
        relaxed_costs(
            graph.vectors,
            scratch.workspace.transport,
            own.state_nodes,
            own.state_mass,
            graph.state_nodes,
            graph.state_mass,
            nodes,
            transport,
        )
        length = np.linalg.norm(data.gallery[rows] - query, axis=1) / link_cost.typical_length
        cost = (
            1 - settings.direct_weight
        ) * transport / link_cost.typical_transport + settings.direct_weight * length
        heads.append(rows[np.argsort((1 - share) * cost + share * length)])
    return completed(heads, plain)


def tables() -> Tables:
    sets = [retrieval_set(name) for name in SEVEN_SETS]
    scores = {
        name: [
            score(data, reranked(data, Index.build(data.gallery, settings=build, query_settings=query)))
            for data in sets
        ]
        for name, (build, query) in VARIANTS.items()
    }
    scores["no walk: one direct hop"] = [score(data, _without_walk(data)) for data in sets]
    yield "ablation", markdown(HEADER, [[name, *summary(np.array(own))] for name, own in scores.items()])
