# Run on a Ray cluster that is already up. To make one of this machine:
#   ray get-auth-token --generate && ray start --head
# Run `make examples` first. The model reaches the nodes by itself, but every node must see
# the input and the output, so with several machines use a shared disk or a bucket:
#   batchinfer submit configs/cluster.yaml --set input=s3://BUCKET/digits --set output=s3://BUCKET/scores
input: data/digits.parquet
model:
  path: data/digits.onnx
  inputs: {X: pixel_*}
output:
  path: output/cluster
  keep: [id]
run:
  address: auto               # or HOST:6379
