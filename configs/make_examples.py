"""Train the examples' models on data sets that ship with scikit-learn: python make_examples.py FOLDER."""

import os
import shutil
import sys
from importlib import import_module
from pathlib import Path

import joblib
import numpy as np
import onnx
import pandas as pd
from catboost import CatBoostClassifier
from deltalake import write_deltalake
from lightgbm import LGBMClassifier
from PIL import Image
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_digits, load_sample_images, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

IMAGE_MODEL = """
<ir_version: 10, opset_import: ["": 21]>
digits (float[N, 1, 8, 8] pixels) => (float[N, 10] logits) {
    flat = Flatten(pixels)
    logits = Gemm<transB = 1>(flat, weight, bias)
}
"""

NEAREST_MODEL = """
<ir_version: 10, opset_import: ["": 21, "example": 1]>
nearest (float[N, 64] x) => (int64[N] nearest, float[N, 10] distances) {
    distances = example.Distances(x, centres)
    nearest = ArgMin<axis = 1, keepdims = 0>(distances)
}
"""


def make_wine(folder: Path) -> None:
    """A default export of a scikit-learn pipeline, with an input for each column."""
    wine = load_wine(as_frame=True)
    features = wine.data.rename(columns=lambda name: name.replace("/", "_"))
    scale = make_column_transformer((StandardScaler(), list(features)))
    model = make_pipeline(scale, RandomForestClassifier(50, random_state=0))
    model.fit(features[::2], wine.target_names[wine.target[::2]].astype(object))
    onnx.save(to_onnx(model, features[:1].astype(np.float32)), folder / "wine.onnx")
    features.to_csv(folder / "wine.csv", index_label="id")


def make_diagnoses(folder: Path) -> None:
    """One task learnt by each library, and saved in its own way."""
    tumours, is_benign = load_breast_cancer(return_X_y=True, as_frame=True)
    tumours.to_csv(folder / "tumours.csv", index_label="id")
    visits = tumours.reset_index(names="id").assign(day=pd.date_range("2027-01-01", periods=3).date[tumours.index % 3])
    write_deltalake(folder / "visits", visits, mode="overwrite", partition_by="day")
    x, y = tumours[::2], is_benign[::2]
    LGBMClassifier(verbose=-1).fit(x, y).booster_.save_model(folder / "lightgbm.txt")
    XGBClassifier().fit(x, y).save_model(folder / "xgboost.json")
    CatBoostClassifier(100, verbose=0, allow_writing_files=False).fit(x, y).save_model(str(folder / "catboost.cbm"))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y)
    joblib.dump(pipeline, folder / "sklearn.joblib")
    shutil.rmtree(folder / "mlflow", ignore_errors=True)
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import_module("mlflow.sklearn").save_model(pipeline, folder / "mlflow", pip_requirements=[])


def make_digit_table(folder: Path) -> None:
    """A network that takes all 64 pixel columns as one tensor."""
    pixels, digits = load_digits(return_X_y=True, as_frame=True)
    pixels = pixels.astype(np.float32)
    model = make_pipeline(StandardScaler(), MLPClassifier([64], max_iter=500, random_state=0))
    model.fit(pixels.values[::2], digits[::2])
    onnx.save(to_onnx(model, pixels.values[:1], options={"zipmap": False}), folder / "digits.onnx")
    pixels.assign(digit=digits).reset_index(names="id").to_parquet(folder / "digits.parquet")


def make_digit_images(folder: Path) -> None:
    """A folder of scans, and a classifier of pixels from 0 to 1 that was trained on other scans."""
    digits = load_digits()
    scans = (digits.images * 255 / 16).astype(np.uint8)
    (folder / "scans").mkdir(exist_ok=True)
    for i, scan in enumerate(scans[:100]):
        Image.fromarray(scan).save(folder / "scans" / f"{i:03}-{DIGIT_NAMES[digits.target[i]]}.png")
    classifier = LogisticRegression(max_iter=500).fit(scans[100:].reshape(-1, 64) / 255, digits.target[100:])
    model = onnx.parser.parse_model(IMAGE_MODEL)
    for name, values in [("weight", classifier.coef_), ("bias", classifier.intercept_)]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, folder / "scans.onnx")
    (folder / "digit_names.txt").write_text("\n".join(DIGIT_NAMES) + "\n")


def make_nearest_centre(folder: Path) -> None:
    """A classifier by the mean of each digit, with the operator that my_kernels.py defines."""
    pixels, digits = load_digits(return_X_y=True)
    centres = np.array([pixels[digits == digit].mean(axis=0) for digit in range(10)], np.float32)
    model = onnx.parser.parse_model(NEAREST_MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(centres, "centres"))
    onnx.save(model, folder / "nearest.onnx")


def make_paragraphs(folder: Path) -> None:
    texts = (load_wine().DESCR + load_digits().DESCR).split("\n\n")
    table = pd.DataFrame({"text": [" ".join(text.split()) for text in texts]}).reset_index(names="id")
    table.assign(query="Who made the data set?").to_json(folder / "paragraphs.jsonl", orient="records", lines=True)
    (folder / "documents").mkdir(exist_ok=True)
    for load in (load_breast_cancer, load_digits, load_wine):
        (folder / "documents" / f"{load.__name__.removeprefix('load_')}.rst").write_text(load().DESCR)


def make_photos(folder: Path) -> None:
    (folder / "photos").mkdir(exist_ok=True)
    for file in load_sample_images().filenames:
        shutil.copy(file, folder / "photos")


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    destination.mkdir(parents=True, exist_ok=True)
    makers = make_wine, make_diagnoses, make_digit_table, make_digit_images, make_nearest_centre
    for make in (*makers, make_paragraphs, make_photos):
        make(destination)
