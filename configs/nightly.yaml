# One day of a Delta table, scored into another. Run `make examples` first. For the next day:
#   batchinfer submit configs/nightly.yaml --set input.where.day=2027-01-02
input:
  path: data/visits
  where: {day: 2027-01-01}
model: data/lightgbm.txt
output:
  path: output/nightly
  format: delta
  partition_by: [day]
  keep: [id, _model]
