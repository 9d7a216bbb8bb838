"""Making a large image small enough for every model API. This runs only in a worker, which alone loads Pillow."""

import warnings
from io import BytesIO

from PIL import Image, ImageOps

_AREA = 2048 * 2048
"""A limit on the area leaves a long page readable, where one on the longer side would not."""
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")

Size = tuple[int, int]


def scale(data: bytes, most_bytes: int, longest_side: int, most_opened: int) -> tuple[bytes, Size, Size]:
    """Gives a PNG or a JPEG, with the size before and after. Raises ValueError, with a clause that says why not."""
    Image.MAX_IMAGE_PIXELS = most_opened
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        return _scale(data, most_bytes, longest_side)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise ValueError(f"it has more than {most_opened:,} pixels") from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise ValueError("it is damaged") from None


def _scale(data: bytes, most_bytes: int, longest_side: int) -> tuple[bytes, Size, Size]:
    opened = Image.open(BytesIO(data), formats=_FORMATS)
    kinds = ("JPEG",) if opened.format in ("JPEG", "MPO") else ("PNG", "JPEG")  # PNG keeps small print sharp
    ImageOps.exif_transpose(opened, in_place=True)
    picture, (width, height) = _in_plain_colours(opened), opened.size
    factor = min(1, (_AREA / (width * height)) ** 0.5, longest_side / max(width, height))
    while True:
        size = max(round(width * factor), 1), max(round(height * factor), 1)
        smaller = picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
        for kind in kinds:
            out = BytesIO()
            (_on_white(smaller) if kind == "JPEG" else smaller).save(out, kind, quality=85, compress_level=3)
            if out.tell() <= most_bytes:
                return out.getvalue(), (width, height), size
        factor *= 0.75


def _in_plain_colours(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # converting would make all but the darkest of 16 bits white
        picture = picture.point(lambda value: value / 256)
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _on_white(picture: Image.Image) -> Image.Image:
    if picture.mode == "RGB":
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
