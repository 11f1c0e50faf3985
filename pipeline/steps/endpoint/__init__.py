"""A model behind an OpenAI-compatible endpoint, for generation or embeddings."""

from .step import EndpointOptions
