"""The images of a message. Each is a path in its text, so a draft keeps them wherever it goes."""

import os
import re
import time
from collections.abc import Iterator
from hashlib import sha256
from io import BytesIO
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from moorage.cli.connect.threads import from_home
from moorage.domain.errors import InvalidInputError
from moorage.files.image_headers import media_type_of
from moorage.home import find_home

MOST_IMAGES = 20

_ENDING = re.compile(r"\.(?:png|jpe?g|gif|webp)(?![\w/`-]|\.\w)", re.I)
_START = re.compile(r"""(?<![^\s"'(@=])(?=[^\s"'])""")
_LONGEST_PATH, _MOST_ENDINGS, _MOST_STARTS = 1024, 200, 20
_KEPT_SECONDS = 7 * 86400


def images_in(text: str, cwd: str) -> list[str]:
    """Finds the image files that a text names, however a terminal quoted them. A name in backticks is left out."""
    found = []
    for ending in islice(_ENDING.finditer(text), _MOST_ENDINGS):
        line = text[max(ending.start() - _LONGEST_PATH, 0) : ending.end()].rpartition("\n")[2]
        paths = (os.path.join(cwd, each) for each in _readings(line))
        if path := next(filter(os.path.isfile, paths), None):
            found.append(os.path.normpath(path))
    return list(dict.fromkeys(found))


def _readings(line: str) -> Iterator[str]:
    """Yields the paths that may end where the line does, the longest first."""
    for start in list(_START.finditer(line))[-_MOST_STARTS:]:
        written = line[start.start() :]
        if written.startswith("file://"):
            yield "/" + unquote(written.removeprefix("file://").partition("/")[2])
        elif "\0" not in written:
            yield os.path.expanduser(written)
            yield os.path.expanduser(re.sub(r"\\(.)", r"\1", written.replace("'\\''", "'")))


def written(path: str) -> str:
    """Writes a path as a word of a message."""
    return f'"{path}"' if re.search(r"\s", path) else path


def mention(path: str) -> str:
    """Gives the word that attaches an image file. One whose name does not say that it is an image is copied."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not media_type_of(head := file.read(64) or b""):
                raise InvalidInputError(f"{path} is no PNG, JPEG, GIF or WebP image. Convert it first.")
            return written(from_home(path)) if path in images_in(path, "/") else saved(head + file.read(64 << 20))
    except OSError as error:
        raise InvalidInputError(f"The image {path} cannot be read: {error.strerror}.") from None


def saved(image: bytes) -> str:
    """Keeps an image in moorage's home, and gives the word that attaches it. Those that are a week old go."""
    folder = Path(find_home(), "pasted")
    path = folder / f"{sha256(image).hexdigest()[:12]}.{(media_type_of(image) or '/png').partition('/')[2]}"
    try:
        folder.mkdir(0o700, exist_ok=True)
        for old in [each for each in folder.iterdir() if each.stat().st_mtime < time.time() - _KEPT_SECONDS]:
            old.unlink(missing_ok=True)
        path.write_bytes(image)
    except OSError as error:
        raise InvalidInputError(f"The image cannot be kept in {folder}: {error.strerror}.") from None
    return written(from_home(str(path)))


def from_clipboard() -> str:
    """Gives the word that attaches the clipboard's image, and blocks meanwhile."""
    from PIL import Image, ImageGrab  # slow to import

    try:
        if not isinstance(image := ImageGrab.grabclipboard(), Image.Image):
            raise InvalidInputError("The clipboard has no image. For text, use the terminal's own paste.")
        image.save(data := BytesIO(), "PNG")
    except (NotImplementedError, OSError, ValueError, Image.DecompressionBombError):
        raise InvalidInputError(
            "No image could be read from the clipboard. That needs wl-paste or xclip on Linux, and does not work "
            "over ssh. Type or drag the image's path instead."
        ) from None
    return saved(data.getvalue())
