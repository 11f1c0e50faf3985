"""The Python steps of python-model.yaml."""

import asyncio
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa


class Diagnose:
    """Each worker makes one."""

    def __init__(self, path: str) -> None:
        self.model = joblib.load(Path(__file__).parent / path)

    def __call__(self, batch: pa.RecordBatch) -> pd.DataFrame:
        features = batch.to_pandas()[self.model.feature_names_in_].astype(float)
        return pd.DataFrame({"risk": self.model.predict_proba(features)[:, 0]})


async def refer(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    await asyncio.sleep(0.05)  # in place of a request
    return {"referred": batch["risk"].to_numpy() > 0.1}
