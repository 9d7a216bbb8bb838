"""Reading JSON from servers that put a null, or worse, in any place."""

from typing import Any

from moorage.wire.codec import decode, encode
from moorage.wire.mcp import JsonObject


def text_at(fields: JsonObject, key: str) -> str:
    value = fields.get(key)
    return value if isinstance(value, str) else ""


def count_at(fields: JsonObject, key: str) -> int:
    value = fields.get(key)
    return value if type(value) is int and 0 <= value < 1 << 48 else 0


def objects_at(fields: JsonObject, key: str) -> list[JsonObject]:
    value = fields.get(key)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def json_text(value: Any) -> str:
    """Gives a value as JSON text. Arguments should come as such, but some servers send the value itself."""
    return value if isinstance(value, str) else "" if value is None else encode(value).decode()


def object_in(text: str | bytes | None) -> JsonObject:
    """Parses a JSON object, and gives an empty one for any other text."""
    try:
        return value if text and isinstance(value := decode(text, object), dict) else {}
    except ValueError:
        return {}
