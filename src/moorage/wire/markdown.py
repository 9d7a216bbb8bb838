"""Putting text of any content into Markdown."""

import re


def fenced(text: str, language: str = "") -> str:
    """Makes a code block. Its fence is longer than any in the text, which therefore cannot close it."""
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
