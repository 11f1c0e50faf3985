# Embed documents for search, in pieces. The model is downloaded once (90 MB). Run `make examples` first.
input: {path: data/documents/, format: text}
model:
  path: hf://sentence-transformers/all-MiniLM-L6-v2
  text: {chunk: {overlap: 32}}          # without it, a long document is cut at 256 tokens
output: output/text-embedding
