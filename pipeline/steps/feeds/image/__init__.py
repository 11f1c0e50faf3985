"""Image files as pixels, prepared as the model was trained."""

from .setup import ImageSetup
