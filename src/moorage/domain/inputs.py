"""Making a message of what a client has sent, within the limits that keep one message from holding up other clients."""

from collections.abc import Iterable

from moorage.domain.errors import InvalidInputError
from moorage.domain.ids import new_id
from moorage.domain.items import Image, Text, UserMessage

MAX_TEXT_BYTES = 8 << 20
"""About two million tokens."""
MAX_IMAGE_BYTES = 64 << 20
"""As much as a request can hold. It may also name files, of any number."""


def new_message(parts: Iterable[Text | Image], client_id: str | None = None) -> UserMessage:
    """Raises InvalidInputError past a limit."""
    return UserMessage(new_id(), within_limits(parts), client_id)


def within_limits(parts: Iterable[Text | Image]) -> tuple[Text | Image, ...]:
    """Takes parts one by one, and raises InvalidInputError at the first that goes past a limit."""
    return tuple(map(InputSize().counted, parts))


class InputSize:
    """The text and the images of one input so far."""

    def __init__(self) -> None:
        self._text = self._images = 0

    def counted(self, part: Text | Image) -> Text | Image:
        """Gives the part back, or raises InvalidInputError if it goes past a limit."""
        if isinstance(part, Image):
            self._images += len(part.url)
        elif part.text.isascii() or self._text + len(part.text) > MAX_TEXT_BYTES:
            self._text += len(part.text)
        else:
            self._text += len(part.text.encode(errors="replace"))
        if self._text > MAX_TEXT_BYTES:
            raise InvalidInputError(
                f"this input has more than the limit of {MAX_TEXT_BYTES >> 20} MiB of text; "
                "put the text in a file, and name that"
            )
        if self._images > MAX_IMAGE_BYTES:
            raise InvalidInputError(
                f"this input has more than the limit of {MAX_IMAGE_BYTES >> 20} MiB of images; send fewer"
            )
        return part
