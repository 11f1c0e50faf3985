"""The `batchinfer` command, its progress and its summaries."""

from .commands import app, main
