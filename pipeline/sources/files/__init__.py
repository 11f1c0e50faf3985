"""Finding an input's files, and telling their format."""

from .listing import Listing, list_input

__all__ = ["Listing", "list_input"]
