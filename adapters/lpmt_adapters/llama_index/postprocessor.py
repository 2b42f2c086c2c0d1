"""``LPMTPostprocessor``: LlamaIndex's kind of reranker."""

from typing import Any

from llama_index.core import Settings
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle
from pydantic import PrivateAttr

from lpmt_adapters.frameworks.candidates import Candidate, reordered, with_text
from lpmt_adapters.llama_index.retriever import query_vector, with_metadata
from lpmt_adapters.support.options import reusable, with_alias
from lpmt_plugin import Index, InputError
from lpmt_plugin.extension import ResultOrder, StrPath


class LPMTPostprocessor(BaseNodePostprocessor):
    """Reorders nodes from any retriever, and gives them scores from 0 to 1.

    Each node that carries no vector is embedded, so that one which has changed since the last job is noticed and
    keeps its place.

    Args:
        index: an ``Index``, or its folder or address, whose new generations are then taken up as they appear.
        embed_model: the model that made the indexed vectors; that of LlamaIndex's ``Settings`` by default.
        top_n: another name for the option ``k``, which is how many nodes to keep; all by default.
        id_key: the key of the metadata that holds the indexed id, if that is not the node's own id. A node with
            no indexed id is recognised by its vector.
        trust_ids: do not embed a node that has an indexed id. That is cheaper, but one that was edited since
            the last job is then ranked by its old vector.
        missing_ok: while no index has been built, log a warning and keep the given order.
        options: those of ``Searcher.search``. ``group_by`` names a key of the metadata, or ``"ref_doc_id"`` for
            the source document, and ``explain`` adds the key ``_explanation``.
    """

    top_n: int | None = None
    id_key: str | None = None
    trust_ids: bool = False
    _order: ResultOrder = PrivateAttr()
    _embed_model: Any = PrivateAttr()
    _options: dict[str, Any] = PrivateAttr()

    def __init__(
        self,
        index: Index | StrPath,
        embed_model: Any = None,
        *,
        top_n: int | None = None,
        id_key: str | None = None,
        trust_ids: bool = False,
        missing_ok: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.top_n = top_n
        self.id_key = id_key
        self.trust_ids = trust_ids
        self._order = ResultOrder(index, missing_ok)
        self._embed_model = embed_model
        self._options = reusable(options)
        self._order.request(self._options_for(""))

    def _options_for(self, text: str) -> dict[str, Any]:
        return with_text(with_alias(self._options, "k", "top_n", self.top_n), text, self._order)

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
            asked = [nodes[place].node for place in places]
            texts = [node.get_content(MetadataMode.EMBED) for node in asked if node.embedding is None]
            made = iter(
                (self._embed_model or Settings.embed_model).get_text_embedding_batch(texts) if texts else ()
            )
            return [next(made) if node.embedding is None else node.embedding for node in asked]

        candidates = [
            Candidate(
                each.metadata.get(self.id_key) if self.id_key else each.node_id,
                {"ref_doc_id": each.node.ref_doc_id, **each.metadata},
                each.get_content(),
            )
            for each in nodes
        ]
        vector = query_vector(query_bundle, self._embed_model)
        best = reordered(
            self._order, vector, candidates, embed, self.trust_ids, self._options_for(query_bundle.query_str)
        )
        return [
            NodeWithScore(
                node=with_metadata(nodes[position].node, added),
                score=nodes[position].score if relevance is None else relevance,
            )
            for position, relevance, added in best
        ]
