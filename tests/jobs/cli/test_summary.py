import pytest

from batchinfer.jobs.cli.summary import say_result
from batchinfer.pipeline.output.status import Result


@pytest.mark.parametrize(
    ("written", "complete", "headline"),
    [
        pytest.param(1999, True, "Done: 1,999 rows in scores", id="row-for-row"),
        pytest.param(5000, True, "Done: 5,000 rows in scores, from 2,000 input rows", id="exploded"),
        pytest.param(
            0,
            False,
            "Stopped at the limit: 0 rows in scores, which has no _SUCCESS, from 2,000 input rows",
            id="filtered",
        ),
    ],
)
def test_the_headline_counts_the_input_rows_if_they_differ(written, complete, headline, capsys):
    counts = {"rows_read": 2000, "rows_written": written, "rows_rejected": 1, "rows_scored": 2000}
    say_result(Result("scores", "rejected", exit_code=0, complete=complete, seconds=1, **counts))
    assert capsys.readouterr().out.splitlines()[0] == headline
