"""The share of each token and word in the effect of an attack on the embeddings."""
