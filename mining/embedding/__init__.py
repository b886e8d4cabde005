"""Node embeddings: metapath2vec, BiANE, and nearest-neighbour search over their vectors."""
