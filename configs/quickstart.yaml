# Which cultivar is each wine? `make run` trains the model and runs this job.
# The model's inputs have the names of the columns, so three paths are enough.
input: data/wine.csv
model: data/wine.onnx
output: output/quickstart
