"""The script of a user of each library, on all cores: python libraries_peer.py CASE MODEL INPUT OUTPUT."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def embed(model: str, table: pa.Table) -> list[pa.Array]:
    from sentence_transformers import SentenceTransformer

    vectors = SentenceTransformer(model).encode(table["text"].to_pylist())
    return [pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])]


def predict(case: str, model: str, table: pa.Table) -> list[np.ndarray]:
    """CatBoost is fastest on columns, and the others on rows."""
    columns = np.array([column.to_numpy() for column in table.drop_columns("id").columns]).T
    if case == "catboost":
        import catboost

        return list(catboost.CatBoostClassifier().load_model(model).predict_proba(columns).T)
    if case == "xgboost":
        import xgboost

        found = xgboost.Booster(model_file=model).inplace_predict(np.ascontiguousarray(columns))
    else:
        import lightgbm

        found = lightgbm.Booster(model_file=model).predict(columns, pred_contrib=case == "explain")
    return list(found.T) if case == "explain" else [1 - found, found]


if __name__ == "__main__":
    case, model, source, output = sys.argv[1:]
    if case == "check":
        __import__("sentence_transformers").SentenceTransformer(model)
    else:
        table = pq.read_table(source)
        results = embed(model, table) if case == "embed" else predict(case, model, table)
        pq.write_table(pa.table([table["id"], *results], ["id", *map(str, range(len(results)))]), output)
