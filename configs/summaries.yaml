# A sentence about each paragraph. The model is downloaded once (270 MB). Run `make examples` first.
input: data/paragraphs.jsonl
model:
  path: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  generate:
    prompt: "Summarize this passage in one sentence.\n\n{text}"
    max_tokens: 32
  outputs: {summary: response}
output: {path: output/summaries, keep: [id]}
