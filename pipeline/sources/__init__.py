"""Files to Arrow batches: `open_dataset` on the driver, then a `Reader` wherever rows are read."""

from .dataset import Dataset, open_dataset
from .format import InputFile, loose_name
from .reader import Reader, blank_rows_of, parsed_name
from .types import CATEGORIES

__all__ = ["CATEGORIES", "Dataset", "InputFile", "Reader", "blank_rows_of", "loose_name", "open_dataset", "parsed_name"]
