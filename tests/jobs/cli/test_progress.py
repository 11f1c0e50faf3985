import pytest

from batchinfer.jobs.cli.progress import Meter
from batchinfer.jobs.terminal import printable
from batchinfer.pipeline.output.status import Progress
from batchinfer.pipeline.wording import duration


def test_the_rate_leaves_out_start_up_and_earlier_runs():
    meter = Meter()
    assert meter.read(Progress("starting Ray", 5000, 10_000, total_is_exact=False), now=0) == "5,000/~10,000 rows"
    meter.read(Progress("scoring", 5000, 10_000), now=30)
    for now in (40, 45):
        reading = meter.read(Progress("scoring", 6000, 10_000, rows_rejected=2), now)
        assert reading == "6,000/10,000 rows (2 rejected), 100 rows/s, 40 s left"


@pytest.mark.parametrize(("seconds", "text"), [(0.26, "0.3 s"), (59.7, "1 min 00 s"), (3599.9, "1 h 00 min")])
def test_durations_carry(seconds, text):
    assert duration(seconds) == text


def test_control_characters_are_shown_and_not_obeyed():
    assert printable("é\x1b[2J\r\x9b\u202e\udc80\n") == "é\\x1b[2J\\r\\x9b\\u202e\\udc80\n"
