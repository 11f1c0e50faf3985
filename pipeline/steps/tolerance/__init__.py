"""How far results are apart, and the narrowest precisions that keep a model within its tolerance."""

from .difference import FINE, Difference, compare, differs
from .precisions import Choice, Precisions, precisions_within, widened
from .tuner import Guard, Memory, Tabulator, Tuner
