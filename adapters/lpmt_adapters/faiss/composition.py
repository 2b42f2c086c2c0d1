"""What a FAISS index that is composed of others measures, and how its search is made wider."""

from typing import Any

import faiss

from lpmt_plugin import InputError

_SPLIT = faiss.IndexShards, faiss.IndexReplicas


def parts_of(index: Any) -> list[Any]:
    """The shards or the replicas of an index."""
    if index.count() == 0:
        raise InputError("This FAISS index has no shards or replicas yet. Add them first.")
    return [faiss.downcast_index(index.at(number)) for number in range(index.count())]


def transforms_of(index: Any) -> list[Any]:
    return [faiss.downcast_VectorTransform(index.chain.at(number)) for number in range(index.chain.size())]


def metric_of(index: Any) -> tuple[str, bool]:
    """The metric by which the index finally ranks, and whether it reports inner products."""
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap):
        return metric_of(index.index)
    if isinstance(index, faiss.IndexRefine):
        return metric_of(index.refine_index)
    if isinstance(index, _SPLIT):
        if len(metrics := {metric_of(part) for part in parts_of(index)}) > 1:
            raise InputError("The shards or replicas of this FAISS index rank by different metrics.")
        return metrics.pop()
    if isinstance(index, faiss.IndexPreTransform):
        metric, is_product = metric_of(index.index)
        for transform in reversed(transforms_of(index)):
            metric = _metric_before(transform, metric)
        return metric, is_product
    metrics_by_type = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "dot"}
    if index.metric_type not in metrics_by_type or isinstance(index, faiss.IndexLSH):
        raise InputError(
            f"This {type(index).__name__} ranks by neither L2 nor inner product, so it cannot be reranked."
        )
    return metrics_by_type[index.metric_type], index.metric_type == faiss.METRIC_INNER_PRODUCT


def _metric_before(transform: Any, metric: str) -> str:
    """The metric on a transform's input that gives the order of ``metric`` on its output, apart from compression."""
    if isinstance(transform, faiss.NormalizationTransform):
        return "cosine"
    if isinstance(transform, faiss.RemapDimensionsTransform):
        return metric
    shifts = isinstance(transform, faiss.CenteringTransform)
    rotates = isinstance(transform, faiss.LinearTransform) and transform.is_orthonormal
    if (shifts or rotates) and (metric == "l2" or not (shifts or transform.have_bias)):
        return metric
    raise InputError(
        f"This FAISS index ranks its rows after a {type(transform).__name__}, which changes their distances, so "
        "reranking would follow another order than its own. Apply the transform yourself, and wrap the index behind it."
    )


def wider_search(index: Any, factor: int) -> Any:
    """Search parameters that probe ``factor`` times as many inverted lists; None for an index that has none."""
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap | faiss.IndexPreTransform):
        return wider_search(index.index, factor)
    if isinstance(index, _SPLIT):
        return wider_search(parts_of(index)[0], factor)
    if isinstance(index, faiss.IndexRefine) and (inner := wider_search(index.base_index, factor)) is not None:
        return faiss.IndexRefineSearchParameters(k_factor=index.k_factor, base_index_params=inner)  # type: ignore[call-arg]
    if isinstance(index, faiss.IndexIVF):
        return faiss.SearchParametersIVF(nprobe=min(index.nlist, index.nprobe * factor))  # type: ignore[call-arg]
    return None
