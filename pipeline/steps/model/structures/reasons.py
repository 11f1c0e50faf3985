"""The features that count most for a row."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ....rows.arrays import from_numpy, strings
from ...feeds import Call
from .structure import Structure


@dataclass
class Reasons(Structure):
    record = pa.struct({"feature": pa.string(), "contribution": pa.float64()})

    count: int

    def __call__(self, tensors: list[np.ndarray], call: Call) -> pa.Array:
        values = tensors[0][: len(call)].astype(np.float64)
        order = np.argsort(-np.abs(values), axis=1, stable=True)[:, : self.count]
        fields = strings(self.labels).take(from_numpy(order)), from_numpy(np.take_along_axis(values, order, axis=1))
        return self.lists(fields, np.full(len(order), order.shape[1]))
