"""Sending a message with the images and skills that it names, at once or to the thread's queue."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any

from moorage.cli.chat.sending.images import MOST_IMAGES, images_in, saved
from moorage.cli.chat.thread import OpenThread
from moorage.client import ClientError
from moorage.domain.errors import InvalidInputError
from moorage.domain.ids import new_id
from moorage.wire.binary import decode_base64

Json = Mapping[str, Any]

SKILL_NOTE = re.compile(r"Use the skill .+: read .+ first, and follow it\.")
"""What the server makes of a skill in a message."""
_SKILL = re.compile(r"""(?<![^\s(])\$(?:"([^"\n]+)"|(\w(?:[\w:.-]*\w)?))""")


async def send(thread: OpenThread, text: str, *, typed: str | None = None, is_queued: bool = False) -> None:
    """Begins a turn or joins the running one, or else queues the message for a turn of its own.

    `typed` is the part of the text that the person wrote, if not all. Only that part attaches anything.
    """
    message_id = new_id()
    if is_queued:
        parts = await _parts(thread, text, typed)
        if thread.next_effort:
            await thread.request("moorage/settings/update", effort=thread.next_effort)
        await thread.request("thread/queue/add", input=parts, clientUserMessageId=message_id)
    else:
        thread.transcript.steers[message_id] = text
        try:
            parts = await _parts(thread, text, typed)
            await thread.request("turn/start", input=parts, clientUserMessageId=message_id, effort=thread.next_effort)
        except (ClientError, InvalidInputError):
            thread.transcript.steers.pop(message_id, None)
            raise
    thread.next_effort = None


async def queued(thread: OpenThread) -> list[Json]:
    """Gives the messages in the thread's queue, whichever client put them there, the oldest first."""
    page = await thread.server.request("thread/queue/list", {"threadId": thread.id, "limit": 100})
    return list(page["data"])


def text_of(submission: Json) -> str:
    texts = (part["text"] for part in submission["input"] if part["type"] == "text")
    return "\n".join(text for text in texts if not SKILL_NOTE.fullmatch(text))


def as_draft(submission: Json, cwd: str) -> str:
    """Writes a message as it would be typed. Images that its text does not name, as from the page, become files."""
    text = text_of(submission)
    urls = [part["url"] for part in submission["input"] if part["type"] == "image"]
    if len(images_in(text, cwd)) < len(urls):
        text = " ".join([text, *(saved(decode_base64(url, is_strict=False)) for url in urls)]).strip()
    return f" {text}" if text.startswith(("/", "!")) else text


async def skills(thread: OpenThread) -> Json:
    """Gives the entry of skills/list for the thread's directory."""
    listing: Json = (await thread.server.request("skills/list", {"cwds": [thread.transcript.cwd]}))["data"][0]
    return listing


async def _parts(thread: OpenThread, text: str, typed: str | None) -> list[Json]:
    typed = text if typed is None else typed
    if len(images := await asyncio.to_thread(images_in, typed, thread.transcript.cwd)) > MOST_IMAGES:
        raise InvalidInputError(f"A message takes {MOST_IMAGES} images. Put the names of the others in backticks.")
    parts: list[Json] = [{"type": "text", "text": text}, *({"type": "localImage", "path": each} for each in images)]
    if named := {quoted or bare for quoted, bare in _SKILL.findall(typed)}:
        usable = {each["name"]: each for each in reversed((await skills(thread))["skills"]) if each["enabled"]}
        parts += [{"type": "skill", "name": name, "path": usable[name]["path"]} for name in sorted(named & {*usable})]
    return parts
