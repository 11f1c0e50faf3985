# Embed paragraphs with all-MiniLM-L6-v2, which is downloaded once (90 MB). Run `make examples` first.
input: data/paragraphs.jsonl
model:
  path: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
  text:
    column: text
    tokenizer: hf://Xenova/all-MiniLM-L6-v2/tokenizer.json
    max_length: 256           # the length that this model was published with
  outputs:
    embedding: {tensor: last_hidden_state, apply: [mean_pool, normalize]}
output:
  path: output/text-embedding
  keep: [id]
