"""What the retrievers and the rerankers of all frameworks share."""
