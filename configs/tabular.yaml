# Feed many columns to one model input, and choose what is written. Run `make examples` first.
input: data/digits.parquet
model:
  path: data/digits.onnx
  inputs:
    X: pixel_*                # in natural order; `batchinfer check` prints it
  outputs:
    predicted: label
    probabilities: probabilities
output:
  path: output/tabular
  keep: [id, digit]
run:
  max_rejected: 1%
