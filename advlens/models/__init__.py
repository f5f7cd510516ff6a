"""Wrappers that hide a model's architecture, and the packed encoder behind them."""
