"""The HTML report and its charts."""

from .page import write_report
