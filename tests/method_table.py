"""The manual's table of app-server methods."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "app-server-methods.md"


def documented_methods():
    return dict(re.findall(r"^\| `([\w/]+)` \| ([^|]+) \|", PAGE.read_text(), re.M))
