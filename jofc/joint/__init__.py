"""Joint embeddings of several dissimilarity matrices into one space."""
