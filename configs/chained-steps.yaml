# A model, then Python that uses its result, in one pass over the data. Run `make examples` first.
input: data/digits.parquet
steps:
  - path: data/digits.onnx
    inputs: {X: pixel_*}
    outputs: {predicted: label, probabilities: probabilities}
  - python: review:flag_unsure          # review.py, beside this file
    below: 0.9                          # other keys are keyword arguments
output:
  path: output/chained-steps
  keep: [id]
