"""Data sources, splits, tokenisation and length-aware batches."""

__lazy_modules__ = ["datamodules.text"]

from datamodules.text import TextDataModule

__all__ = ["TextDataModule"]
