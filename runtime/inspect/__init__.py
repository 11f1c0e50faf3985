"""Finding out about a model by running it."""
