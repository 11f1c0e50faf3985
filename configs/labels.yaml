# Each paragraph's topic, with probabilities. The model is downloaded once (270 MB). Run `make examples` first.
input: data/paragraphs.jsonl
model:
  path: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  generate:
    prompt: "Is this passage about wine, handwriting or something else? Answer with one word.\n\n{text}"
    choices: [Wine, Handwriting, Other]
output: {path: output/labels, keep: [id]}
