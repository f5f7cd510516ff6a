"""Packed tokens, labelled examples and datasets of embeddings."""
