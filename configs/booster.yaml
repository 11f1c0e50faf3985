# A diagnosis for each tumour, with its three chief reasons. Run `make examples` first.
input: data/tumours.csv
model:
  path: data/lightgbm.txt               # or data/xgboost.json, or data/catboost.cbm
  explain: 3
output:
  path: output/booster
  keep: [id]
