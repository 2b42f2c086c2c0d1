"""From texts to a hybrid, reranked retriever for RAG, with LangChain, Chroma and the model all-MiniLM-L6-v2.

    pip install '.[langchain,chroma,models]' langchain-chroma
    python examples/rag_retriever.py passages.txt "Why has my card not arrived?"

It prints the prompt that a language model would be given. The first run downloads the model from Hugging Face.
"""

import argparse
import tempfile
from pathlib import Path

from chromadb import Settings
from langchain_chroma import Chroma
from langchain_core.embeddings import Embeddings
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnablePassthrough

from lpmt_adapters.langchain import LPMTRetriever
from lpmt_plugin.models import embedding_model

EMBED = embedding_model("sentence-transformers/all-MiniLM-L6-v2")
PROMPT = PromptTemplate.from_template(
    "Answer from these passages alone.\n\n{context}\n\nQuestion: {question}"
)


class MiniLM(Embeddings):
    """Any other LangChain ``Embeddings`` can take this one's place."""

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return EMBED(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("passages", type=Path, help="a UTF-8 file with one passage a line")
parser.add_argument("question")
arguments = parser.parse_args()
passages = [line.strip() for line in arguments.passages.read_text("utf-8-sig").splitlines() if line.strip()]

with tempfile.TemporaryDirectory() as folder:
    vectorstore = Chroma.from_texts(passages, MiniLM(), client_settings=Settings(anonymized_telemetry=False))
    retriever = LPMTRetriever.from_vectorstore(
        vectorstore, f"{folder}/passages.lpmt", k=5, query_type="hybrid"
    )

    context = retriever | (lambda documents: "\n".join(f"- {each.page_content}" for each in documents))
    chain = {
        "context": context,
        "question": RunnablePassthrough(),
    } | PROMPT  # add "| chat_model" for an answer
    print(chain.invoke(arguments.question).to_string())
