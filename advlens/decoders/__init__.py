"""Attacks that change a causal language model's next token by perturbing its embeddings."""
