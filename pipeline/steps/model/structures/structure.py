"""What the kinds of record have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from ....rows.arrays import to_lists
from ...feeds import Call


@dataclass
class Structure:
    record: ClassVar[pa.StructType]

    labels: list[str]
    """Along the last axis of the first tensor."""

    def __call__(self, tensors: list[np.ndarray], call: Call) -> pa.Array:
        raise NotImplementedError

    def lists(self, fields: Sequence[pa.Array], lengths: Any) -> pa.Array:
        return to_lists(pa.StructArray.from_arrays(fields, fields=list(self.record)), lengths)
