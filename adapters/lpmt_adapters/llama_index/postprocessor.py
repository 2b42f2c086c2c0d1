"""``LPMTPostprocessor``: LlamaIndex's kind of reranker."""

from typing import Any

from llama_index.core import Settings
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle
from pydantic import PrivateAttr

from lpmt_adapters.frameworks.candidates import reordered
from lpmt_adapters.llama_index.retriever import query_vector
from lpmt_plugin import Index, InputError, QuerySettings
from lpmt_plugin.extension import ResultOrder, StrPath


class LPMTPostprocessor(BaseNodePostprocessor):
    """Reorders nodes from any retriever, and gives them scores from 0 to 1.

    Args:
        index: an ``Index``, or its folder or address, whose new generations are then taken up as they appear.
        embed_model: the model that made the indexed vectors; that of LlamaIndex's ``Settings`` by default.
        top_n: how many nodes to keep; all by default.
        id_key: the key of the metadata that holds the indexed id, if that is not the node's own id. A node with
            no indexed id is embedded, and recognised by its vector.
        missing_ok: while no index has been built, log a warning and keep the given order.
    """

    top_n: int | None = None
    id_key: str | None = None
    _order: ResultOrder = PrivateAttr()
    _embed_model: Any = PrivateAttr()
    _settings: QuerySettings | None = PrivateAttr()

    def __init__(
        self,
        index: Index | StrPath,
        embed_model: Any = None,
        *,
        top_n: int | None = None,
        id_key: str | None = None,
        settings: QuerySettings | None = None,
        missing_ok: bool = False,
    ) -> None:
        super().__init__()
        self.top_n, self.id_key = top_n, id_key
        self._order, self._embed_model, self._settings = ResultOrder(index, missing_ok), embed_model, settings

    @classmethod
    def class_name(cls) -> str:
        return "LPMTPostprocessor"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("LPMTPostprocessor needs the query. Pass query_str or query_bundle.")
        if not nodes:
            return []

        def embed(places: list[int]) -> list[list[float]]:
            texts = [nodes[place].node.get_content(MetadataMode.EMBED) for place in places]
            return (self._embed_model or Settings.embed_model).get_text_embedding_batch(texts)

        names = [each.metadata.get(self.id_key) if self.id_key else each.node_id for each in nodes]
        vector = query_vector(query_bundle, self._embed_model)
        best = reordered(self._order, vector, names, embed, self._settings, self.top_n)
        return [
            nodes[place] if score is None else NodeWithScore(node=nodes[place].node, score=score)
            for place, score in best
        ]
