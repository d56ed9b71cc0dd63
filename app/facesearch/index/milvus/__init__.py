"""Index kind `milvus`: reduced embeddings stored and searched in a Milvus server."""

from facesearch.index.milvus.collection import MilvusTarget

__all__ = ["MilvusTarget"]
