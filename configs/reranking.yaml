# How well each paragraph answers a query. The model is downloaded once (90 MB). Run `make examples` first.
input: data/paragraphs.jsonl
model:
  path: hf://cross-encoder/ms-marco-MiniLM-L6-v2
  text: {column: query, pair: text}
output: output/reranking
