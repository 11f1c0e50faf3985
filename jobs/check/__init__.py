"""The dry run and its comparisons."""

from .dry_run import check_job
