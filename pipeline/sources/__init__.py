"""Files to rows: `open_dataset` on the driver, then a `Reader` wherever rows are read."""

from .dataset import Dataset, open_dataset
from .format import InputFile
from .reader import PLACES, RENAMED, RESERVED, Reader
from .types import CATEGORIES

__all__ = ["CATEGORIES", "PLACES", "RENAMED", "RESERVED", "Dataset", "InputFile", "Reader", "open_dataset"]
