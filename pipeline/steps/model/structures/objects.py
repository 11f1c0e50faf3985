"""What a detector of DETR's kind has found, as transformers' pipeline reads it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .....runtime.operators.networks.normalization import softmax
from ....rows.arrays import from_numpy, strings
from ...feeds import Call
from .structure import Structure


@dataclass
class Objects(Structure):
    """Its tensors are each query's logits, and its box: the centre, width and height, as shares of what the model saw.

    With one logit more than labels, the last stands for nothing. Otherwise each label is a question of its own.
    """

    record = pa.struct({"label": pa.string(), "score": pa.float32(), "box": pa.list_(pa.float32(), 4)})

    threshold: float

    def __call__(self, tensors: list[np.ndarray], call: Call) -> pa.Array:
        logits, boxes = (each[: len(call)].astype(np.float32) for each in tensors)
        if logits.shape[-1] > len(self.labels):
            scores = softmax(logits)[..., :-1]
            scores *= np.arange(len(self.labels)) == scores.argmax(axis=-1, keepdims=True)
        else:
            scores = np.exp(-np.logaddexp(0, -logits))
        found = np.nonzero(scores > self.threshold)
        rows, queries, classes = (each[np.lexsort([-scores[found], found[0]])] for each in found)
        centres, sides = np.hsplit(boxes[rows, queries], 2)
        corners, sizes = np.hsplit(np.array(call.contexts)[rows], 2)
        edges = np.hstack([corners + (centres + sign * sides / 2) * sizes for sign in (-1, 1)]).astype(np.float32)
        fields = strings(self.labels).take(from_numpy(classes)), from_numpy(scores[rows, queries, classes])
        box = pa.FixedSizeListArray.from_arrays(from_numpy(edges), 4)
        return self.lists([*fields, box], np.bincount(rows, minlength=len(call)))
