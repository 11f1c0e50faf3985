"""What is printed when a run ends, and for `status`."""

import json
from collections import Counter

from ...pipeline.output.status import Result
from ...pipeline.wording import count, duration, rate, size, tokens_used
from ..handle import JobHandle
from ..terminal import describe_rows, say_headline, say_sections, short_path


def say_result(result: Result, *, err: bool = False) -> None:
    written = f"{count(result.rows_written, 'row')} in {short_path(result.output)}"
    is_row_for_row = result.rows_read == result.rows_written + result.rows_rejected
    origin = "" if is_row_for_row else f", from {count(result.rows_read, 'input row')}"
    if result.complete and not result.exit_code:
        say_headline("Done:", "green", written + origin, err=err)
    else:
        word, colour = ("Too many rejected rows:", "red") if result.exit_code else ("Stopped at the limit:", "yellow")
        say_headline(word, colour, f"{written}, which has no _SUCCESS{origin}", err=err)
    sections = {
        "this run": _describe_work(result),
        "steps": [f"{name}: {duration(seconds)} over all workers" for name, seconds in result.step_seconds.items()],
        "precision": result.precision,
        "output": [f"{count(result.parts, 'part')}, {size(result.output_bytes)}"],
        "rejected": _describe_rejected(result) if result.rows_rejected else [],
        "data": result.findings,
        "notes": result.notes,
    }
    say_sections(sections, err=err)


def say_status(handle: JobHandle, *, as_json: bool = False) -> None:
    status = handle.status()
    if as_json:
        return print(json.dumps(status.to_json()))
    if status.result:
        return say_result(status.result)
    colour = {"running": "cyan", "failed": "red", "died": "red"}.get(status.state, "yellow")
    say_headline(f"{status.state.capitalize()}:", colour, short_path(handle.output))
    progress, running = status.progress, status.state == "running"
    workers = f" on {count(progress.workers, 'worker')}" if progress and progress.workers else ""
    sections = {
        "progress": [describe_rows(progress)] if progress else [],
        "now": [progress.activity + workers] if progress and running else [],
        "error": [status.error] if status.error and status.state == "failed" else [],
        "next": [] if running or status.state == "not started" else ["Submit the job again to resume it."],
    }
    say_sections(sections)


def _describe_work(result: Result) -> list[str]:
    if not result.rows_scored:
        return ["had nothing to score"]
    speed = f"{rate(result.rows_scored / result.seconds)} on {count(result.workers, 'worker')}"
    lines = [f"scored {count(result.rows_scored, 'row')} in {duration(result.seconds)} ({speed})"]
    if tokens := Counter(result.tokens):
        lines.append(f"{tokens_used(tokens)} ({tokens.total() / result.seconds:,.0f} tokens/s)")
    if busy := sum(result.stage_seconds.values()):
        lines.append(", ".join(f"{stage} {seconds / busy:.0%}" for stage, seconds in result.stage_seconds.items()))
    return lines


def _describe_rejected(result: Result) -> list[str]:
    advice = ["Mend the cause and submit again, or allow them with run.max_rejected."] if result.exit_code else []
    return [
        f"{count(result.rows_rejected, 'row')}, in {short_path(result.rejected_path)}",
        *(f"{rows:,} x {reason}" for reason, rows in result.reasons.items()),
        *advice,
    ]
