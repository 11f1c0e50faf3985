from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from batchinfer.pipeline.steps.feeds.image.resizing import FILTERS, resized

SIDES = st.integers(1, 300)


def noise(width, height):
    """Black and white, so that bicubic weights overshoot, among other values."""
    rng = np.random.default_rng(width)
    return Image.fromarray(rng.integers(-200, 456, (height, width, 3)).clip(0, 255).astype(np.uint8))


def assert_as_pillow(image, size, resample, crop):
    expected = image.resize(size, Image.Resampling[resample.upper()]).crop(crop)
    np.testing.assert_array_equal(resized(image, size, resample, crop), expected)


@settings(max_examples=300)
@given(st.tuples(SIDES, SIDES), st.tuples(SIDES, SIDES), st.sampled_from(list(FILTERS)), st.data())
def test_every_pixel_is_pillows(old, new, resample, data):
    left, top = (data.draw(st.integers(0, side - 1)) for side in new)
    right, bottom = (data.draw(st.integers(start + 1, side)) for start, side in zip((left, top), new, strict=True))
    image, crop = noise(*old), (left, top, right, bottom)
    assume(resized(image, new, resample, crop) is not None)
    assert_as_pillow(image, new, resample, crop)


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize("old", [(640, 427), (341, 256), (3001, 2000)], ids=["photo", "same-size", "several-blocks"])
def test_photos_of_usual_sizes(old, resample):
    assert_as_pillow(noise(*old), (341, 256), resample, (58, 16, 282, 240))


def test_a_crop_that_reaches_outside_is_left_to_pillow():
    assert resized(noise(50, 50), (20, 20), "bilinear", (-1, 0, 21, 20)) is None


def test_rows_that_pillow_has_aligned(request):
    request.addfinalizer(partial(Image.core.set_alignment, Image.core.get_alignment()))
    Image.core.set_alignment(64)
    assert_as_pillow(noise(61, 47), (50, 50), "bilinear", (0, 0, 50, 50))
