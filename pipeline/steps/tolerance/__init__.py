"""How far results are apart, and the narrowest precisions that keep a model within its tolerance."""

from .difference import Difference, compare
from .guard import Guard
from .precisions import Precisions, precisions_within, widened
from .tuner import Tabulator, Tuner

__all__ = ["Difference", "Guard", "Precisions", "Tabulator", "Tuner", "compare", "precisions_within", "widened"]
