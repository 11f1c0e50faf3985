"""Importing a module here registers its format."""

__all__ = ["arrow", "csv", "images", "jsonl", "npy", "parquet"]
