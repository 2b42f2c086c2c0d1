"""``LPMTCompressor``: LangChain's kind of reranker."""

from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.embeddings import Embeddings
from pydantic import ConfigDict, Field, PrivateAttr

from lpmt_adapters.frameworks.candidates import reordered
from lpmt_adapters.langchain.scores import scored
from lpmt_plugin import QuerySettings
from lpmt_plugin.extension import ResultOrder


class LPMTCompressor(BaseDocumentCompressor):
    """Reorders documents from any retriever, and puts ``relevance_score`` in the metadata of their copies.

    Each document is embedded, so that one which has changed since the last job is noticed and keeps its place.

    Attributes:
        index: an ``Index``, or its folder or address, whose new generations are then taken up as they appear.
        embeddings: the model that made the indexed vectors.
        top_n: how many documents to keep; all by default.
        id_key: the key of the metadata that holds the indexed id, if that is not the document's own id. A document
            with no indexed id is recognised by its vector.
        trust_ids: do not embed a document that has an indexed id. That is cheaper, but one that was edited since
            the last job is then ranked by its old vector.
        missing_ok: while no index has been built, log a warning and keep the given order.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    index: Any = Field(frozen=True)
    embeddings: Embeddings
    top_n: int | None = None
    id_key: str | None = None
    settings: QuerySettings | None = None
    trust_ids: bool = False
    missing_ok: bool = Field(False, frozen=True)
    _order: ResultOrder = PrivateAttr()

    def __init__(self, index: Any, embeddings: Embeddings, **options: Any) -> None:
        super().__init__(**options, **{"index": index, "embeddings": embeddings})
        self._order = ResultOrder(index, self.missing_ok)

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        if not documents:
            return []

        def embed(places: list[int]) -> list[list[float]]:
            return self.embeddings.embed_documents([documents[place].page_content for place in places])

        names = [each.metadata.get(self.id_key) if self.id_key else each.id for each in documents]
        vector = self.embeddings.embed_query(query)
        best = reordered(
            self._order,
            vector,
            names,
            embed,
            settings=self.settings,
            top_n=self.top_n,
            trust_ids=self.trust_ids,
        )
        return [
            documents[place] if score is None else scored(documents[place], score) for place, score in best
        ]
