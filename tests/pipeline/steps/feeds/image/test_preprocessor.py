"""transformers is the oracle."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.steps.feeds.image.preprocessor import BORROWERS, DEFAULTS

auto = pytest.importorskip("transformers.models.auto.image_processing_auto")

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 43, 3), np.uint8))
CLIP = {"image_processor_type": "CLIPImageProcessor", "size": 11, "crop_size": 8}
VIT = {"image_processor_type": "ViTImageProcessor", "size": 8}
OWN, NESTED = "preprocessor_config.json", "processor_config.json"


@pytest.fixture
def beside(bench):
    """Puts files beside a model that gives back images of any size."""

    def write(files):
        bench.save("g (float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Identity(x) }")
        for name, config in files.items():
            (bench.folder / name).write_text(json.dumps(config))

    return write


def ours(bench, photo=PHOTO, **keys):
    photo.save(file := io.BytesIO(), "PNG")
    return np.ravel(bench.values({"image": [file.getvalue()]}, image=keys))


def theirs(bench, photo=PHOTO, **overrides):
    return np.ravel(
        auto.AutoImageProcessor.from_pretrained(bench.folder, backend="pil")(photo, **overrides).pixel_values
    )


def fingerprint(bench, **keys):
    """Its entries for images."""
    return {key: value for key, value in bench.bind({"image": [b""]}, image=keys).fingerprint.items() if "image" in key}


@pytest.mark.parametrize("family", DEFAULTS)
def test_each_class_has_its_own_defaults(bench, beside, family):
    beside({OWN: {"image_processor_type": f"{family}ImageProcessor"}})
    np.testing.assert_allclose(ours(bench), theirs(bench), atol=1e-5)


SETTINGS = {
    "do_resize": [False, True],
    "size": [12, [12, 9], {"height": 10, "width": 10}, {"shortest_edge": 13}],
    "default_to_square": [False, True],
    "resample": range(6),
    "do_center_crop": [False, True, None],
    "crop_size": [7, {"height": 15, "width": 6}],
    "crop_pct": [0.7],
    "do_rescale": [False, True],
    "rescale_factor": [1 / 127.5],
    "rescale_offset": [True],
    "do_normalize": [False, True, None],
    "image_mean": [0.3, [0.1, 0.2, 0.3]],
    "image_std": [0.4, [0.3, 0.2, 0.6]],
    "include_top": [False, True, None],
    "do_flip_channel_order": [False, True, None],
    "do_convert_rgb": [False, True, None],
    "size_divisor": [4],
}


@pytest.mark.parametrize("family", DEFAULTS)
def test_any_mix_of_settings_is_followed(bench, beside, family):
    random, compared = np.random.default_rng(list(family.encode())), 0
    while compared < 8:
        config = {key: values[random.integers(len(values))] for key, values in SETTINGS.items()}
        config = {key: value for key, value in config.items() if "size" in key or random.random() < 0.5}
        beside({OWN: config | {"image_processor_type": f"{family}ImageProcessor"}})
        try:
            expected = theirs(bench)
        except (ValueError, TypeError, AttributeError):  # transformers refuses it
            continue
        try:
            np.testing.assert_allclose(ours(bench), expected, rtol=1e-5, atol=1e-4, err_msg=str(config))
            compared += 1
        except SpecError as error:
            assert "second crop" in str(error)


def test_transparency_shows_white_where_the_processor_converts(bench, beside):
    beside({OWN: CLIP})
    ghost = Image.merge("RGBA", [*PHOTO.split(), PHOTO.convert("L")])
    np.testing.assert_allclose(ours(bench, ghost), theirs(bench, ghost), atol=1e-5)


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({NESTED: {"image_processor": CLIP}}, id="nested"),
        pytest.param({NESTED: {"image_processor": CLIP}, OWN: VIT}, id="nested-comes-first"),
        pytest.param({NESTED: {"processor_class": "CLIPProcessor"}, OWN: VIT}, id="nothing-nested"),
        pytest.param({OWN: {"feature_extractor_type": "DeiTFeatureExtractor", "size": 9, "crop_size": 8}}, id="old"),
        pytest.param({OWN: CLIP | {"image_processor_type": "CLIPImageProcessorFast"}}, id="fast"),
        pytest.param({OWN: {"size": 8}, "config.json": {"model_type": "resnet"}}, id="class-by-model-type"),
        pytest.param({OWN: {"size": 8}, "config.json": {"model_type": "mobilenet_v2"}}, id="class-by-namesake"),
        pytest.param({OWN: VIT | {"do_pad": True}}, id="nothing-to-pad"),
    ],
)
def test_the_file_and_class_are_those_that_transformers_picks(bench, beside, files):
    beside(files)
    np.testing.assert_allclose(ours(bench), theirs(bench), atol=1e-5)


def test_model_types_borrow_the_classes_that_transformers_gives_them():
    borrowed = {kind: f"{family}ImageProcessorPil" for family, kinds in BORROWERS.items() for kind in kinds}
    assert borrowed == {kind: auto.IMAGE_PROCESSOR_MAPPING_NAMES[kind]["pil"] for kind in borrowed}


@pytest.mark.parametrize(
    ("keys", "overrides"),
    [
        ({"crop": 6}, {"crop_size": 6}),
        ({"resize": [9, 13]}, {"size": [9, 13]}),
        ({"resample": "nearest"}, {"resample": 0}),
        ({"mean": 0.1}, {"image_mean": 0.1}),
        ({"std": [1, 2, 3]}, {"image_std": [1.0, 2.0, 3.0]}),
    ],
)
def test_a_key_of_the_job_replaces_only_its_own_setting(bench, beside, keys, overrides):
    beside({OWN: CLIP})
    np.testing.assert_allclose(ours(bench, **keys), theirs(bench, **overrides), atol=1e-5)


@pytest.mark.parametrize(("mode", "size", "box"), [("center", (15, 11), (4, 2)), ("squash", (11, 11), (2, 2))])
def test_timms_settings_are_followed(bench, beside, mode, size, box):
    settings = {"input_size": [3, 8, 8], "crop_pct": 0.7, "crop_mode": mode, "mean": [0.2] * 3, "std": [0.4] * 3}
    beside({"config.json": {"pretrained_cfg": settings | {"interpolation": "bicubic"}}})
    expected = np.asarray(PHOTO.resize(size, Image.Resampling.BICUBIC))[box[1] :, box[0] :][:8, :8]
    np.testing.assert_allclose(ours(bench), ((expected / 255 - 0.2) / 0.4).transpose(2, 0, 1).ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({OWN: {"image_processor_type": "DonutImageProcessor"}}, "Donut"),
        ({OWN: {"size": 8}, "config.json": {"model_type": "sam"}}, "sam"),
        ({OWN: {"auto_map": {"auto.AutoImageProcessor": "mine.Processor"}}}, "code of the model's own"),
        ({OWN: VIT | {"do_pad": True, "pad_size": 12}}, "do_pad"),
        ({OWN: VIT | {"size": {"shortest_edge": 8, "longest_edge": 9}}}, "longest_edge"),
        ({OWN: VIT | {"image_std": 0}}, "image_std"),
        ({OWN: VIT | {"resample": -1}}, "filter"),
        ({"config.json": {"pretrained_cfg": {"input_size": [3, 8, 8], "crop_mode": "border"}}}, "border"),
    ],
)
def test_what_cannot_be_followed_is_refused_until_the_job_replaces_it(bench, beside, files, cause):
    beside(files)
    with pytest.raises(SpecError, match=f"config.json: .*{cause}.*ignore_preprocessor"):
        ours(bench, resize=8)
    whole = {"resize": 8, "resample": "bilinear", "mean": 0, "std": 1}
    np.testing.assert_array_equal(ours(bench, **whole), ours(bench, resize=8, ignore_preprocessor=True))


HALVES = {"mean": 0.5, "std": 0.5}


@pytest.mark.parametrize(
    ("files", "keys", "stored"),
    [
        pytest.param({OWN: VIT}, {}, ("(8, 8)", None, True), id="file-alone"),
        pytest.param({OWN: VIT, NESTED: {"image_processor": VIT}}, {}, ("(8, 8)", None, True), id="files-agree"),
        pytest.param({OWN: VIT}, {"resize": [8, 8], **HALVES}, ("(8, 8)", None, False), id="keys-repeat-the-file"),
        pytest.param({OWN: VIT}, {"resize": 9, "crop": 8, **HALVES}, (9, (8, 8), False), id="keys-replace-the-file"),
        pytest.param({OWN: CLIP}, {"resize": 9, "ignore_preprocessor": True, **HALVES}, (9, None, False), id="no-file"),
    ],
)
def test_a_job_whose_pixels_are_unchanged_keeps_its_stored_fingerprint(bench, beside, files, keys, stored):
    beside(files)
    assert list(fingerprint(bench, **keys).values()) == [
        "[\"image\"], Transform(resize={}, crop={}, resample='bilinear', scale=0.00392156862745098, mean=(0.5,), "
        "std=(0.5,), crop_rounds_down={}, on_white=False, grey=False)".format(*stored)
    ]


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        pytest.param({OWN: CLIP}, {"crop": 8}, id="one-key"),
        pytest.param({NESTED: {"image_processor": CLIP}}, {}, id="nested"),
        pytest.param({OWN: CLIP | {"do_normalize": None}}, {}, id="null-switch"),
        pytest.param({OWN: {"size": 8}, "config.json": {"model_type": "resnet"}}, {}, id="class-by-model-type"),
    ],
)
def test_a_job_whose_pixels_have_changed_says_why(bench, beside, files, keys):
    beside(files)
    [reason] = [value for key, value in fingerprint(bench, **keys).items() if "corrected: " in key]
    assert next(iter(files)) in reason
