"""The keys of a job, as validated values."""

from .base import OneOrMore, Options
from .image import ImageOptions
from .job import JobOptions, OutputOptions
from .model import ModelOptions, Operation, OutputColumnOptions, TextOptions, TopK
from .run import PythonOptions, RunOptions
from .source import InputOptions

__all__ = [
    "ImageOptions", "InputOptions", "JobOptions", "ModelOptions", "OneOrMore", "Operation", "Options",
    "OutputColumnOptions", "OutputOptions", "PythonOptions", "RunOptions", "TextOptions", "TopK",
]  # fmt: skip
