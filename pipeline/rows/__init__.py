"""Rows as they pass from a reader through the steps to the writer, and what is done with their arrays and names."""

from .findings import Findings
from .rows import Rows, table_of
