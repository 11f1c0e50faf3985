"""A user's function or class as a step, and what of their code and files a job depends on."""

from .step import PythonOptions
