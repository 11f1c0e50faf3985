# Typed fields from each paragraph, by a served model. Start vLLM or llama-server first, and run `make examples`.
input: data/paragraphs.jsonl
model:
  endpoint: http://localhost:8000/v1
  name: my-model
  # api_key_env: MY_KEY
  generate:
    prompt: "Give, as JSON, the people that this passage names and the year that it speaks of, if any.\n\n{text}"
    schema:
      type: object
      properties:
        people: {type: array, items: {type: string}, maxItems: 8}
        year: {type: [integer, "null"]}
      required: [people, year]
output: {path: output/endpoint, keep: [id]}
run: {token_budget: 100000, max_rejected: 10%}
