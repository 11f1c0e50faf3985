# A model with an operator of your own, on your own kernel. Run `make examples` first.
input: data/digits.parquet
model:
  path: data/nearest.onnx
  plugins: my_kernels                   # my_kernels.py, beside this file
  inputs: {x: pixel_*}
output:
  path: output/extending
  keep: [id, digit]
