"""A graph as a step: its inputs and outputs as columns, its calls, and the proof of its engine."""

from .cached import load_model
from .locating import key_implied_by, locate
from .step import ModelOptions
from .tasks import task_columns
