"""A retriever and a document compressor for LangChain."""

from lpmt_plugin.extension import needs_extra

with needs_extra("langchain"):
    from lpmt_adapters.langchain.compressor import LPMTCompressor
    from lpmt_adapters.langchain.retriever import LPMTRetriever

__all__ = ["LPMTCompressor", "LPMTRetriever"]
