"""The Python step of chained-steps.yaml."""

import pyarrow as pa


def flag_unsure(batch: pa.RecordBatch, below: float) -> pa.RecordBatch:
    """Mark the rows whose likeliest class has a probability under `below`."""
    column = batch["probabilities"]
    confidence = column.flatten().to_numpy().reshape(-1, column.type.list_size).max(axis=1)
    return pa.record_batch({"confidence": confidence, "needs_review": confidence < below})
