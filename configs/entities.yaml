# The people, places and bodies in each paragraph. The model is downloaded once (430 MB). Run `make examples` first.
input: data/paragraphs.jsonl
model: hf://dslim/bert-base-NER
output: output/entities
