# The sentiment of each paragraph. The model is downloaded once (270 MB). Run `make examples` first.
input: data/paragraphs.jsonl
model: hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english
output: output/text-classification
