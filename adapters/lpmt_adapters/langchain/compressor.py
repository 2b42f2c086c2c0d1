"""``LPMTCompressor``: LangChain's kind of reranker."""

from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.embeddings import Embeddings
from pydantic import ConfigDict, Field, PrivateAttr

from lpmt_adapters.frameworks.candidates import Candidate, reordered, with_text
from lpmt_adapters.langchain.scores import scored
from lpmt_adapters.support.options import reusable, with_alias
from lpmt_plugin.extension import ResultOrder


class LPMTCompressor(BaseDocumentCompressor):
    """Reorders documents from any retriever, and puts ``relevance_score`` in the metadata of their copies.

    Each document is embedded, so that one which has changed since the last job is noticed and keeps its place.

    Attributes:
        index: an ``Index``, or its folder or address, whose new generations are then taken up as they appear.
        embeddings: the model that made the indexed vectors.
        top_n: another name for the option ``k``, which is how many documents to keep; all by default.
        id_key: the key of the metadata that holds the indexed id, if that is not the document's own id. A document
            with no indexed id is recognised by its vector.
        trust_ids: do not embed a document that has an indexed id. That is cheaper, but one that was edited since
            the last job is then ranked by its old vector.
        missing_ok: while no index has been built, log a warning and keep the given order.
        options: the constructor's other arguments, which are those of ``Searcher.search``. ``group_by`` names a
            key of the metadata, and ``explain`` adds the key ``_explanation``.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    index: Any = Field(frozen=True)
    embeddings: Embeddings
    top_n: int | None = None
    id_key: str | None = None
    trust_ids: bool = False
    missing_ok: bool = Field(False, frozen=True)
    options: dict[str, Any] = Field(default_factory=dict)
    _order: ResultOrder = PrivateAttr()

    def __init__(self, index: Any, embeddings: Embeddings, **options: Any) -> None:
        fields = {name: options.pop(name) for name in type(self).model_fields if name in options}
        options = reusable(fields.pop("options", {}) | options)
        super().__init__(**fields, **{"index": index, "embeddings": embeddings, "options": options})
        self._order = ResultOrder(index, self.missing_ok)
        self._order.request(self._options_for(""))

    def _options_for(self, text: str) -> dict[str, Any]:
        return with_text(with_alias(self.options, "k", "top_n", self.top_n), text, self._order)

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        if not documents:
            return []

        def embed(places: list[int]) -> list[list[float]]:
            return self.embeddings.embed_documents([documents[place].page_content for place in places])

        candidates = [
            Candidate(
                each.metadata.get(self.id_key) if self.id_key else each.id, each.metadata, each.page_content
            )
            for each in documents
        ]
        vector = self.embeddings.embed_query(query)
        best = reordered(self._order, vector, candidates, embed, self.trust_ids, self._options_for(query))
        return [scored(documents[each.position], each.added, relevance_score=each.relevance) for each in best]
