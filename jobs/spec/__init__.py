"""A job as a user writes it: reading and checking its fields, drafting a job file, and its JSON Schema.

Only `parse_job` is exported, since the other modules load libraries that a job made in Python does without.
"""

from .parsing import parse_job
