"""The HTML report and its charts."""

from .page import write_report

__all__ = ["write_report"]
