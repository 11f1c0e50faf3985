"""Columns that hold a list of records for each row. Each is made of the row's tensors, outside the graph."""

from .entities import Entities
from .objects import Objects
from .reasons import Reasons
from .structure import Structure
