# A pickled pipeline. A pickle is code, so name only one that you trust. Run `make examples` first.
input: data/tumours.csv
model: data/sklearn.joblib              # or the folder data/mlflow
output:
  path: output/scikit-learn
  keep: [id]
