"""A retriever and a node postprocessor for LlamaIndex."""

from lpmt_plugin.extension import needs_extra

with needs_extra("llama-index"):
    from lpmt_adapters.llama_index.postprocessor import LPMTPostprocessor
    from lpmt_adapters.llama_index.retriever import LPMTRetriever

__all__ = ["LPMTPostprocessor", "LPMTRetriever"]
