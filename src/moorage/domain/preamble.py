"""What the model is told before a thread's history, and how it is told of a change to that.

Providers cache a request's beginning, and some bind the model's reasoning to it. So the first preamble stays at the
head of every request until a compaction, and a later one adds only its changes. These structs are stored.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct


class Section(Struct, frozen=True, omit_defaults=True):
    """One part of a preamble, which is told again whole if it changes."""

    name: str
    """What a note to the model calls it, such as "the list of skills"."""
    role: Literal["system", "developer", "user"]
    text: str
    sources: tuple[str, ...] = ()
    """The real paths of the files that it quotes."""


class Preamble(Struct, frozen=True):
    """All that holds from one turn on."""

    sections: tuple[Section, ...]
    notes: tuple[Section, ...] = ()
    """The changes, which go before that turn's input. With none, the sections take the place of all earlier ones."""


def changes(earlier: tuple[Section, ...], now: tuple[Section, ...]) -> tuple[Section, ...]:
    """Writes the notes that bring a model from one preamble to another."""
    return tuple(_changes({each.name: each for each in earlier}, now))


def _changes(earlier: dict[str, Section], now: tuple[Section, ...]) -> Iterator[Section]:
    for section in now:
        old = earlier.pop(section.name, None)
        if old is None or old.text != section.text:
            lead = f"this replaces {section.name}" if old else "this holds too from here on"
            yield _note(section, f"[moorage: {lead}.]\n{section.text}")
    for section in earlier.values():
        yield _note(section, f"[moorage: disregard {section.name} from here on.]")


def _note(section: Section, text: str) -> Section:
    return Section(section.name, "user" if section.role == "user" else "developer", text)
