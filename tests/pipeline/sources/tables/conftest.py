import pytest

from batchinfer.pipeline.storage.locations import Location


@pytest.fixture(params=["disk", "s3"])
def placed(request, tmp_path):
    """Gives the place of `tmp_path`, once it is written, on a disk or in a bucket."""

    def upload():
        bucket = Location.parse(request.getfixturevalue("s3_bucket"))
        for file in (file for file in tmp_path.rglob("*") if file.is_file()):
            with bucket.fs.open_output_stream((bucket / str(file.relative_to(tmp_path))).path) as stream:
                stream.write(file.read_bytes())
        return bucket

    return upload if request.param == "s3" else lambda: Location.parse(tmp_path)
