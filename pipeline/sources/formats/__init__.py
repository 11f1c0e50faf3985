"""Importing a module here registers its format."""

from . import arrow, images, jsonl, npy, parquet
from .csv import format as csv

__all__ = ["arrow", "csv", "images", "jsonl", "npy", "parquet"]
