# A Python step that holds a model, and one that waits for a service. Run `make examples` first.
input: data/tumours.csv
steps:
  - python: own_model:Diagnose          # own_model.py, beside this file
    path: data/sklearn.joblib
    run: {batch_rows: 128}              # add `gpus: 1` for a model that needs one
  - python: own_model:refer
    run: {batch_rows: 16, concurrency: 8}
output:
  path: output/python-model
  keep: [id]
