"""How far results are apart, and the narrowest precisions that keep a model within its tolerance."""

from .choosing import Precisions, precisions_within, widened
from .difference import FINE, Difference, compare, differs
from .tuner import Guard, Tabulator, Tuner
