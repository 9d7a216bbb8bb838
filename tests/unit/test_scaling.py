"""Scaling images down, which a worker does for the daemon."""

import random
from io import BytesIO

import pytest
from PIL import Image

from moorage.files.scaling import scale


def saved(picture, kind, **options):
    out = BytesIO()
    picture.save(out, kind, **options)
    return out.getvalue()


def smaller(data, most_bytes=20_000, most_opened=1_000_000):
    result, before, after = scale(data, most_bytes, 100, most_opened)
    picture = Image.open(BytesIO(result))
    assert len(result) <= most_bytes and picture.size == after
    return picture, before


@pytest.mark.parametrize(
    ("mode", "kind", "colour"),
    [("I;16", "PNG", 128 * 256), ("L", "GIF", 128), ("CMYK", "JPEG", (0, 0, 0, 127)), ("RGB", "WEBP", "grey")],
)
def test_each_kind_keeps_its_shape_and_its_colour(mode, kind, colour):
    picture, before = smaller(saved(Image.new(mode, (400, 200), colour), kind))
    assert (before, picture.size) == ((400, 200), (100, 50))
    assert all(abs(value - 128) < 4 for value in picture.getpixel((5, 5))[:3])


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    picture, before = smaller(saved(Image.new("RGB", (400, 200)), "JPEG", exif=exif))
    assert (before, picture.size) == ((200, 400), (50, 100))


def test_noise_shrinks_until_it_fits_and_what_was_clear_is_white():
    noise = Image.frombytes("RGBA", (100, 100), random.Random(1).randbytes(40_000))
    noise.paste((0, 0, 0, 0), (0, 0, 50, 50))
    picture, _ = smaller(saved(noise, "PNG"), most_bytes=2000)
    assert picture.format == "JPEG" and picture.width < 100 and min(picture.getpixel((1, 1))) > 240


def test_what_is_damaged_or_past_the_limit_is_not_opened():
    data = saved(Image.new("RGB", (400, 200)), "PNG")
    with pytest.raises(ValueError, match="more than 79,999 pixels"):
        smaller(data, most_opened=79_999)
    with pytest.raises(ValueError, match="damaged"):
        smaller(data[:100])
