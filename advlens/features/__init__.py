"""Robust and non-robust features: two toy models with closed forms, and datasets in embedding space."""
