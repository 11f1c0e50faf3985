import pytest

from batchinfer.pipeline.errors import SpecError, UnreadableFileError
from batchinfer.pipeline.storage.locations import Location

from .inputs import dataset, read, values, write

DATA = ["a.csv", "b/c.csv", "b/d/e.csv", "f[1].csv", "spark.csv/part-0.csv"]
STRAYS = ["README.md", "_SUCCESS", ".a.csv.crc", "_temporary/x.csv", ".hidden/x.csv"]
OURS = ["out/part-0.parquet", "out.job/rejected/x.parquet"]


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    """A folder whose own name looks like a pattern."""
    root = Location.parse(tmp_path if request.param == "disk" else request.getfixturevalue("s3_bucket")) / "run [1]"
    for name in DATA + STRAYS + OURS:
        if root.is_local:
            root.fs.create_dir((root / name).parent.path)
        with root.fs.open_output_stream((root / name).path) as stream:
            stream.write(b"x\n1\n")
    return root


def test_folders_globs_and_lists(root):
    def listed(*paths):
        data = dataset([root / path for path in paths], exclude=[root / "out", root / "out.job"])
        return [file.name for file in data.files], data.skipped

    assert listed("") == (DATA, len(STRAYS))
    assert listed("**/*.csv") == (DATA, 2)
    assert listed("*.csv") == (["a.csv", "f[1].csv", "spark.csv/part-0.csv"], 0)
    assert listed("b/*/?.csv") == (["d/e.csv"], 0)
    assert listed("f[1].csv") == (["f[1].csv"], 0)
    assert listed("b/d", "a.csv", "b") == (["b/d/e.csv", "a.csv", "b/c.csv"], 0)
    assert listed("_temporary") == (["x.csv"], 0)
    for path, message in [("absent", "does not exist"), ("*.tsv", "matches no files"), ("out", "holds no files")]:
        with pytest.raises(SpecError, match=message):
            listed("a.csv", path)


def test_several_formats_need_input_format(tmp_path):
    write(tmp_path / "a.csv", "x\n1\n")
    write(tmp_path / "b.parquet", {"x": [2]})
    with pytest.raises(SpecError, match=r"1 csv, 1 parquet.*input\.format"):
        dataset(tmp_path)
    assert values(read(tmp_path, format="parquet"), "x") == [2]
    assert dataset(tmp_path, format="parquet").skipped == 1


def test_files_with_no_suffix_need_input_format(tmp_path):
    write(tmp_path / "000000_0", {"x": [2]})
    with pytest.raises(SpecError, match=r"input\.format"):
        dataset(tmp_path)
    assert values(read(tmp_path, format="parquet"), "x") == [2]


def test_links_are_followed_but_not_round_a_loop_or_into_the_output(tmp_path):
    write(tmp_path / "elsewhere" / "a.csv", "x\n1\n")
    write(tmp_path / "out" / "b.csv", "x\n1\n")
    (tmp_path / "in").mkdir()
    for link, target in {"data": "elsewhere", "loop": "in", "scores": "out"}.items():
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    assert [file.name for file in dataset(tmp_path / "in", exclude=[tmp_path / "out"]).files] == ["data/a.csv"]


def test_a_broken_link_is_named(tmp_path):
    write(tmp_path / "a.csv", "x\n1\n")
    (tmp_path / "b.csv").symlink_to(tmp_path / "gone")
    with pytest.raises(UnreadableFileError, match=r"b\.csv"):
        dataset(tmp_path)


def test_hive_partitions_are_columns(tmp_path):
    write(tmp_path / "year=2024/month=01/_city=New%20York/a.parquet", {"x": [1]})
    write(tmp_path / "year=__HIVE_DEFAULT_PARTITION__/month=12/_city=a%2Fb/a.parquet", {"x": [2]})
    partitions = {"year": [2024, None], "month": ["01", "12"], "_city": ["New York", "a/b"]}
    assert read(tmp_path, {"year": None}).columns.to_pydict() == {"x": [1, 2], **partitions}
    assert values(read(tmp_path, keep=["month"], types={"month": "int8"}), "month") == [1, 12]
