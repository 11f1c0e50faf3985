from batchinfer.pipeline.workers.ray import node


def test_of_a_flood_of_prints_the_start_and_the_end_are_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(node, "MAX_PRINTED_BYTES", 8)
    file = tmp_path / "printed"
    file.write_bytes(b"seen|ab\xffd" + b"x" * 1000 + b"wxyz")
    assert node.look(str(file), 5, None)[:2] == ("ab\\xffd\n[1,000 bytes left out]\nwxyz", 1013)
    assert node.look(str(file), 1007, None)[:2] == ("xxwxyz", 1013)
