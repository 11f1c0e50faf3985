"""What a user can cause in a job. The command line prints the message and exits with the code."""

import sys


class JobError(Exception):
    """The job failed after work began."""

    exit_code = 1


class SpecError(JobError):
    """The job was refused before any work: a bad key, a missing column, a held lock."""

    exit_code = 2


class UnreadableFileError(JobError):
    """An input file is damaged. Retrying cannot help, and no row of it is to blame."""


class JobCancelledError(JobError):
    """Someone asked the job to stop. Submitting it again resumes it."""

    exit_code = 130


def check_system() -> None:
    if sys.platform == "win32":
        raise SpecError("batchinfer runs on Linux and macOS. On Windows, install it inside WSL.")
