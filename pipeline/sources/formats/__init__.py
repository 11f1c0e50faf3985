"""Importing a module here registers its format."""

from . import arrow, csv, images, jsonl, npy, parquet

__all__ = ["arrow", "csv", "images", "jsonl", "npy", "parquet"]
