"""The notes that are taken on rows while they are fed to a model."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...rows.findings import Findings, Kind


@dataclass
class Notes:
    """Rejections and findings for some rows."""

    copies: np.ndarray | None = None
    """How many input rows each row stands for, if repeats have been merged."""
    decimal: Any = None
    """As in Rows. Numbers are still text in a list, and in a column that is taken as two types."""
    errors: dict[int, str] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)

    def reject(self, rows: np.ndarray, reason: str) -> None:
        for row in rows.tolist():
            self.errors.setdefault(row, reason)

    def count(self, column: str, kind: Kind, rows: np.ndarray) -> None:
        if len(rows):
            self.findings.rows[column, kind] += len(rows) if self.copies is None else int(self.copies[rows].sum())

    def reject_nulls(self, column: str, rows: np.ndarray) -> None:
        self.count(column, "nulls", rows)
        self.reject(rows, f"{column!r} is null, and the model has no way to take a missing value there")


def good_rows(count: int, rejected: Collection[int]) -> np.ndarray:
    return np.delete(np.arange(count), list(rejected))
