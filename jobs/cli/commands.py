"""The `batchinfer` command. Each command imports what it needs, so that the others do not wait for it."""

import contextlib
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from ...pipeline.errors import JobError, check_system
from ..terminal import say, say_headline, say_sections, short_path

if TYPE_CHECKING:
    from ...pipeline.output.status import Result
    from ..handle import JobHandle

RARE_COLLECTION = 100_000  # of garbage, in objects. At the usual 700 it takes a tenth of the start.

app = typer.Typer(
    help="Score every row of a large dataset exactly once, on a laptop or a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

JobFile = Annotated[Path, Argument(metavar="JOB", help="The job's YAML file.")]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model's file or folder, or hf://OWNER/NAME.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Replace a key of the job file, as in run.workers=4.")
]
ReportFile = Annotated[
    str | None, Option("--output", "-o", metavar="FILE", help="Default: report.html in the output's .job folder.")
]
Earlier = Annotated[str | None, Option(metavar="OUTPUT", help="An earlier output, to show the drift from.")]
DataPath = Annotated[str, Argument(metavar="DATA", help="A table, or a file, folder or glob of rows.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]


class Stopped(BaseException):
    """Ctrl-C or SIGTERM. It is no Exception, so that nothing on the way mistakes it for a fault."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Interrupted" if signal_number == signal.SIGINT else "Terminated")
        self.exit_code = 128 + signal_number


@app.command()
def submit(
    job_file: JobFile,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output instead of resuming.")] = False,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Score only the first N rows.")] = None,
    workers: Annotated[int | None, Option(metavar="N", min=1, help="Default: every CPU or GPU.")] = None,
    address: Annotated[str | None, Option(metavar="A", help="A Ray cluster to run on.")] = None,
    detach: Annotated[bool, Option("--detach", help="Run in the background.")] = False,
    as_json: AsJson = False,
    overrides: Overrides = None,
) -> None:
    """Run a job, or resume it."""
    from ..job import Job
    from .summary import say_status

    flags = {"run.workers": workers, "run.address": address}
    overrides = [*(overrides or []), *(f"{key}={json.dumps(value)}" for key, value in flags.items() if value)]
    job = partial(Job.from_yaml, job_file, overrides)
    if not detach:
        _follow(lambda show: job().run(overwrite=overwrite, limit=limit, on_progress=show), as_json)
    say_status(job().submit(overwrite=overwrite, limit=limit), as_json=as_json)
    if not as_json:
        say_sections({"next": ["`batchinfer status --watch JOB` follows it, and `batchinfer cancel JOB` stops it."]})


@app.command()
def check(
    job_file: JobFile,
    against: Annotated[Path | None, Option(metavar="FILE", help="Your own scores for the first rows.")] = None,
    rows: Annotated[int | None, Option(metavar="N", min=1, help="Default: up to 2,000, if that is quick.")] = None,
    tolerance: Annotated[float, Option(min=0, help="The difference allowed, relative to a row's norm.")] = 1e-4,
    overrides: Overrides = None,
) -> None:
    """Try a job on a sample of its rows, and write nothing."""
    from ..check import check_job
    from ..spec.job_file import load_job

    raise typer.Exit(check_job(load_job(job_file, overrides or []), rows, against, tolerance))


@app.command()
def init(model: ModelPath, data: DataPath) -> None:
    """Print a commented job file that fits a model and its data."""
    from ..spec.draft import Draft

    draft = Draft(model, data)
    say("\n".join(draft.lines))
    for guess in draft.guesses:
        say_headline("Check:", "yellow", guess, err=True)


@app.command()
def status(
    job_file: JobFile,
    watch: Annotated[bool, Option("--watch", help="Follow the job to its end, and exit with its code.")] = False,
    as_json: AsJson = False,
    overrides: Overrides = None,
) -> None:
    """Show how far a job has got."""
    from .summary import say_status

    handle = _handle(job_file, overrides)
    if watch:
        _follow(lambda show: handle.wait(on_progress=show), as_json)
    say_status(handle, as_json=as_json)


@app.command()
def cancel(job_file: JobFile, overrides: Overrides = None) -> None:
    """Stop a running job cleanly. Submitting it again resumes it."""
    from .summary import say_status

    handle = _handle(job_file, overrides)
    if handle.cancel(timeout=120):
        say_status(handle)
    else:
        say(f"No job is writing to {short_path(handle.output)}, so there is nothing to cancel.")


@app.command()
def report(job_file: JobFile, file: ReportFile = None, against: Earlier = None, overrides: Overrides = None) -> None:
    """Write an HTML page about a job's speed, results and rejected rows, and print its path."""
    from ..report import write_report

    say(short_path(str(write_report(_handle(job_file, overrides).output, file, against))))


@app.command()
def inspect(
    model: ModelPath,
    profile: Annotated[bool, Option("--profile", help="Time each node.")] = False,
    verify: Annotated[bool, Option("--verify", help="Name the first node that differs from its reference.")] = False,
    sizes: Annotated[str, Option(metavar="NxM", help="Of the made-up inputs' open axes, in turn.")] = "8x64",
    plugins: Annotated[
        list[str] | None, Option("--plugin", metavar="MODULE", help="A module that registers operators or kernels.")
    ] = None,
) -> None:
    """Show a model's inputs and outputs, the kernel chosen for each node, and the memory plan."""
    from .inspection import inspect_model

    raise typer.Exit(inspect_model(model, sizes, plugins or [], profiles=profile, verifies=verify))


@app.command()
def schema() -> None:
    """Print the JSON Schema of a job file, for editors."""
    from ..spec.schema import job_schema

    say(job_schema())


def _handle(job_file: Path, overrides: list[str] | None) -> "JobHandle":
    from ..handle import JobHandle
    from ..spec.job_file import load_job

    return JobHandle(load_job(job_file, overrides or []).output.path)


def _follow(run: Callable[[Any], "Result"], as_json: bool) -> NoReturn:
    """Show the progress of `run`, then its result, and exit with its code."""
    from ..handle import TooManyRejectedError
    from .progress import show_progress
    from .summary import say_result

    try:
        with contextlib.redirect_stdout(sys.stderr), show_progress() as show:  # a Python step may print
            result = run(show)
    except TooManyRejectedError as error:
        result = error.result
    except (JobError, Stopped) as error:
        if as_json:
            counts = dict.fromkeys(["rows_read", "rows_written", "rows_rejected", "rows_scored"])
            print(json.dumps({"exit_code": error.exit_code, "error": str(error)} | counts))
        raise
    say_result(result, err=as_json)
    if as_json:
        print(json.dumps(result.to_json()))
    raise typer.Exit(result.exit_code)


def _stop(signal_number: int, _: object) -> NoReturn:
    raise Stopped(signal_number)


def main() -> NoReturn:
    gc.set_threshold(RARE_COLLECTION)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or importing NumPy sets a thread spinning on every core
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    code = 0
    try:
        check_system()
        app()
    except SystemExit as finished:
        code = finished.code if isinstance(finished.code, int) else int(bool(finished.code))
    except Stopped as stop:
        say_headline(f"{stop}.", "yellow", "What is written is kept, and `submit` resumes from there.", err=True)
        code = stop.exit_code
    except (JobError, OSError, MemoryError) as error:
        say_headline("Error:", "red", str(error), err=True)
        code = error.exit_code if isinstance(error, JobError) else 1
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(code)  # all is written, and unloading Ray and Arrow would take longer than a small job's scoring
