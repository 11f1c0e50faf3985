import json
import shutil

import pyarrow as pa
import pytest

from batchinfer.pipeline.errors import SpecError

from ..inputs import dataset, read, values, write

ROWS = pa.table({"n": [1, 2, 3]})


def test_saved_hugging_face_splits_are_read_without_their_leftovers(tmp_path, placed):
    datasets = pytest.importorskip("datasets")
    splits = datasets.DatasetDict({name: datasets.Dataset(ROWS) for name in ("dropped", "test", "train")})
    splits.save_to_disk(tmp_path / "saved", num_shards=dict.fromkeys(splits, 3))
    datasets.DatasetDict(test=splits["test"].select([2]), train=splits["train"]).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").filter(lambda row: row["n"] > 1).map(lambda row: {"n": 0})
    root = placed() / "saved"
    assert values(read(root), "n") == [3, 1, 2, 3]
    assert values(read(root / "train"), "n") == values(read(root / "tr*/*.arrow"), "n") == [1, 2, 3]
    assert list(dataset(root / "train", format="arrow").corrections) == ["Hugging Face folder"]
    assert values(read(root / "train/data-00001-of-00003.arrow"), "n") == [2]


def test_a_hugging_face_folder_that_its_files_do_not_make_up_is_refused(tmp_path):
    pytest.importorskip("datasets").Dataset(ROWS).save_to_disk(tmp_path / "a", num_shards=2)
    assert not dataset(tmp_path / "a").corrections
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "a" / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(SpecError, match="lacks data-00001"):
        dataset(tmp_path / "a")
    state = json.loads((tmp_path / "b" / "state.json").read_text())
    write(tmp_path / "b" / "state.json", json.dumps(state | {"_indices_data_files": [{"filename": "indices.arrow"}]}))
    with pytest.raises(SpecError, match="flatten_indices"):
        dataset(tmp_path / "b")
