import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from batchinfer.pipeline.errors import SpecError

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 43, 3), np.uint8))


def encoded(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def pixels(bench, cells, shape="N,3,8,8", type_="float", **image):
    bench.save(f"g ({type_}[{shape}] x) => ({type_}[{shape}] y) {{ y = Identity(x) }}")
    scored = bench.score({"image": cells}, image=image)
    assert not scored.errors
    return [np.ravel(cell) for cell in scored.table["y"].to_pylist()]


def planes(image, mean=0.0, std=1.0):
    return ((np.asarray(image) / 255 - mean) / std).transpose(2, 0, 1).ravel()


def test_resizing_cropping_and_normalising_are_torchvisions(bench):
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
    [found] = pixels(bench, [encoded(PHOTO)], resize=11, crop=8, resample="bicubic", mean=mean, std=std)
    expected = PHOTO.resize((15, 11), Image.Resampling.BICUBIC).crop((4, 2, 12, 10))
    np.testing.assert_allclose(found, planes(expected, mean, std), atol=1e-5)


def test_a_size_that_the_model_cannot_take_is_refused(bench):
    with pytest.raises(SpecError, match=r"\[9, 9\], but the model takes \[8, 8\]"):
        pixels(bench, [encoded(PHOTO)], crop=9)


@pytest.mark.parametrize(
    ("shape", "type_", "expected"),
    [
        pytest.param("N,30,43,3", "float", np.asarray(PHOTO) / 255, id="channels-last"),
        pytest.param("1,30,43,3", "uint8", np.asarray(PHOTO), id="uint8"),
        pytest.param("1,30,43,3", "int8", np.asarray(PHOTO) - 128.0, id="int8"),
        pytest.param("N,1,30,43", "double", np.asarray(PHOTO.convert("L")) / 255, id="grey"),
        pytest.param("N,30,43", "float", np.asarray(PHOTO.convert("L")) / 255, id="no-channel-axis"),
        pytest.param("N,C,H,W", "float", planes(PHOTO), id="any-size"),
    ],
)
def test_the_layout_is_the_models(bench, shape, type_, expected):
    [found] = pixels(bench, [encoded(PHOTO)], shape, type_)
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-6)


def test_images_of_different_sizes_keep_their_order(bench):
    images = [PHOTO.crop((0, 0, 1 + i % 3, 2 + i)) for i in range(40)]
    for found, image in zip(pixels(bench, list(map(encoded, images)), "N,3,H,W"), images, strict=True):
        np.testing.assert_allclose(found, planes(image), atol=1e-6)


def test_every_mode_and_format_gives_the_same_mid_grey(bench):
    grey, deep = Image.new("RGB", (8, 8), (128, 128, 128)), Image.fromarray(np.full((8, 8), 32768, np.uint16))
    cells = [encoded(grey.convert(mode)) for mode in ("L", "LA", "RGBA")] + [encoded(grey.quantize())]
    cells += [encoded(grey, format) for format in ("JPEG", "WEBP", "GIF", "TIFF", "BMP")]
    cells += [encoded(grey.convert("CMYK"), "JPEG"), encoded(deep), encoded(deep, "TIFF")]
    np.testing.assert_allclose(pixels(bench, cells), 128 / 255, atol=0.01)


def test_paths_and_hugging_face_structs_are_read(bench):
    PHOTO.save(bench.folder / "a.png")
    [expected] = pixels(bench, [encoded(PHOTO)])
    structs = [{"bytes": encoded(PHOTO), "path": None}, {"bytes": None, "path": "a.png"}]
    for cells in (["a.png", str(bench.folder / "a.png")], structs):
        np.testing.assert_array_equal(pixels(bench, cells), [expected] * 2)


def test_bad_images_are_rejected_with_their_reasons(bench):
    bench.save("g (float[N,3,8,8] x) => (float[N,3,8,8] y) { y = Neg(x) }")
    giant, sliver = (encoded(Image.new("1", size)) for size in [(16_000, 16_000), (1, 20_000)])
    cells = [encoded(PHOTO, "JPEG")[:900], None, encoded(PHOTO), b"text", giant, sliver]
    errors = bench.score({"image": cells}, image={"resize": 100}).errors
    reasons = {0: "truncated", 1: "null", 3: "not one of JPEG", 4: "over the limit", 5: "over the limit"}
    assert errors.keys() == reasons.keys()
    assert all(reasons[row] in errors[row] for row in errors)


def test_a_file_of_several_pages_is_counted_as_often_as_it_comes(bench):
    bench.save("g (float[N,3,8,8] x) => (float[N,3,8,8] y) { y = Neg(x) }")
    fax = encoded(PHOTO, "TIFF", save_all=True, append_images=[PHOTO])
    scored = bench.score({"image": [fax, encoded(PHOTO), fax]}, image={})
    assert (scored.errors, scored.findings.rows) == ({}, {("image", "frames"): 2})


def test_real_files_of_every_odd_kind_decode(bench, shared_data):
    paths = sorted((shared_data / "images-odd").iterdir())
    found = dict(zip((path.name for path in paths), pixels(bench, pa.array(map(str, paths))), strict=True))
    for turned in ("Landscape_3.jpg", "Landscape_6.jpg", "Landscape_8.jpg"):
        np.testing.assert_allclose(found[turned], found["Landscape_1.jpg"], atol=0.06)
    assert 0.3 < found["basn0g16.png"].mean() < 0.7


def test_a_bad_path_is_rejected_without_being_quoted(bench, monkeypatch):
    bench.save("g (float[N,3,8,8] x) => (float[N,3,8,8] y) { y = Neg(x) }")
    monkeypatch.setattr("batchinfer.pipeline.steps.feeds.files.MAX_FILE_BYTES", 10)
    (bench.folder / "secret").mkdir()
    (bench.folder / "secret.txt").write_text("notes")
    PHOTO.save(bench.folder / "secret.png")
    reasons = {
        "secret.jpg": "no such file",
        "secret": "not a regular file",
        "secret.txt": "not one of JPEG",
        "secret.png": "over the limit",
        "secret.png/a": "Not a directory",
        "secret\0": "no such file",
        "secret://a": "not a valid",
        "s3://secret@bucket/a": "not a valid",
    }
    errors = bench.score({"image": list(reasons)}, image={}).errors
    for row, reason in enumerate(reasons.values()):
        assert reason in errors[row] and "secret" not in errors[row]
