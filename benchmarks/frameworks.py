"""``LPMTRetriever`` against LangChain's own retriever over the same store, with the embedding model left out."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from chromadb import Settings
from langchain_chroma import Chroma
from langchain_community.vectorstores import FAISS, LanceDB
from langchain_core.embeddings import Embeddings

from benchmarks.data import retrieval_set
from benchmarks.live import texts
from benchmarks.servers import chroma_server
from benchmarks.tables import Tables, markdown
from benchmarks.timing import COMPARISON, compared, median_microseconds
from lpmt_adapters.langchain import LPMTRetriever


class _LookedUp(Embeddings):
    """A text begins with the number of its vector."""

    def __init__(self) -> None:
        self.rows, self.queries = (each.tolist() for each in retrieval_set("banking77")[:2])

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.rows[int(text.split()[0])] for text in texts]

    def embed_query(self, text: str) -> list[float]:
        return self.queries[int(text)]


def _rows(folder: Path, client: Any) -> Iterator[list[str]]:
    model = _LookedUp()
    passages = [f"{row} {text}" for row, text in enumerate(texts(np.arange(len(model.rows))))]
    given: Any = passages, model, [{"shelf": "ab"[row % 2]} for row in range(len(passages))]
    quiet = Settings(anonymized_telemetry=False)
    stores = {
        "LanceDB": (
            LanceDB.from_texts(*given, uri=str(folder)),
            {"filter": "metadata.shelf = 'a'", "prefilter": True},
        ),
        "Chroma": (
            Chroma.from_texts(*given, persist_directory=str(folder / "chroma"), client_settings=quiet),
            {"filter": {"shelf": "a"}},
        ),
        "Chroma's server": (Chroma.from_texts(*given, client=client), {"filter": {"shelf": "a"}}),
        "FAISS": (FAISS.from_texts(*given), {"filter": {"shelf": "a"}, "fetch_k": 40}),
    }
    for name, (store, half) in stores.items():
        for case, options in (("no filter", {"k": 10}), ("half pass", {"k": 10, **half})):
            ours = LPMTRetriever.from_vectorstore(store, folder / name, search_kwargs=options)
            calls = [store.as_retriever(search_kwargs=options).invoke, ours.invoke]
            yield compared(
                f"{name}, {case}", *median_microseconds(calls, list(map(str, range(100))), 2), "µs"
            )


def tables() -> Tables:
    with tempfile.TemporaryDirectory() as folder, chroma_server(Path(folder, "server")) as (client, _):
        yield "frameworks", markdown(COMPARISON, _rows(Path(folder), client))
