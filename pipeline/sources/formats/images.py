"""Image files, a row each. They are decoded where they meet the model."""

import pyarrow as pa

from ...rows.arrays import binaries
from .files import WholeFiles


class Images(WholeFiles):
    name = "images"
    suffixes = (
        ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp",
        ".avif", ".heic", ".heif", ".hif",
    )  # fmt: skip
    column = pa.field("image", pa.binary())
    has_sidecars = True

    def value(self, content: bytes) -> pa.Array:
        return binaries([content])
