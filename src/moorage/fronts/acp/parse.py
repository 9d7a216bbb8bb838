"""What an editor sends, as the domain's values. Everything here raises InvalidInputError."""

import os
import re
from typing import assert_never
from urllib.parse import unquote

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.domain.errors import InvalidInputError
from moorage.domain.inputs import new_message
from moorage.domain.items import Image, Text, UserMessage
from moorage.domain.models import EFFORTS
from moorage.domain.settings import ThreadSettings
from moorage.files.images import image_in
from moorage.files.text import NotTextError, decode_exactly
from moorage.fronts.acp.render import settings as render_settings
from moorage.host.thread.settings import with_model
from moorage.wire import acp as wire
from moorage.wire.binary import decode_base64
from moorage.wire.markdown import fenced
from moorage.wire.mcp import JsonObject, member

_LONGEST_MODEL = 200
_MOST_FOLDERS = 256
_CURSOR = re.compile(r"([0-9]{1,15}):([0-9a-f-]{36})")


def abilities(given: JsonObject) -> wire.Abilities:
    return wire.Abilities(
        shows_terminals=member(given, "_meta").get("terminal_output") is True,
        shows_notices=isinstance(member(given, "session").get("notices"), dict),
        elicitation_modes=tuple(
            mode for mode in ("form", "url") if isinstance(member(given, "elicitation").get(mode), dict)
        ),
    )


def directory(path: str, what: str = "`cwd`") -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise InvalidInputError(f"{what} must be an absolute path, and {path[:200]!r} is not. Give the whole path.")
    return os.path.normpath(path)


def folders(params: wire.NewSession) -> tuple[tuple[str, ...], list[str]]:
    """Gives the editor's other folders, and a warning for each that is left out."""
    given = params.additional_directories or []
    if len(given) > _MOST_FOLDERS:
        raise InvalidInputError(f"A session takes up to {_MOST_FOLDERS} `additionalDirectories`. Close some folders.")
    paths = dict.fromkeys(directory(each, "Each of `additionalDirectories`") for each in given)
    paths.pop(directory(params.cwd), None)
    found = tuple(each for each in paths if os.path.isdir(each))
    return found, [f"{each[:500]} is left out, since it is not a directory." for each in paths if each not in found]


def with_folders(settings: ThreadSettings, wanted: tuple[str, ...], config: Config) -> ThreadSettings:
    """Puts `wanted` in the place of the editor's earlier folders. Roots from elsewhere stay."""
    sandbox = settings.sandbox
    if sandbox.mode == "workspace-write":
        earlier = set(settings.folders) - set(config.sandbox(sandbox.mode).writable_roots)
        roots = [*(each for each in sandbox.writable_roots if each not in earlier), *wanted]
        sandbox = replace(sandbox, writable_roots=tuple(dict.fromkeys(roots)))
    return replace(settings, folders=wanted, sandbox=sandbox)


def cursor(given: str | None) -> tuple[int, str] | None:
    if given is None:
        return None
    if not (found := _CURSOR.fullmatch(given)):
        raise InvalidInputError("This cursor is not from session/list. Pass the `nextCursor` of a page, or none.")
    return int(found[1]), found[2]


def message(blocks: list[wire.Block]) -> UserMessage:
    said = new_message(part for part in map(_part, blocks) if part != Text(""))
    if not any(isinstance(part, Image) or part.text.strip() for part in said.content):
        raise InvalidInputError("The prompt is empty. Say what the agent should do.")
    return said


def with_option(
    settings: ThreadSettings, option: str, value: str, config: Config, choices: render_settings.Choices
) -> ThreadSettings:
    if (option, value) == ("mode", render_settings.PLAN):
        return replace(settings, mode="plan", mode_instructions="", plan_effort=config.plan_effort)
    if option == "mode":
        if settings.mode == "plan":
            settings = replace(settings, mode="default", mode_instructions="", plan_effort=None)
            if value == render_settings.usual_mode(settings, choices):
                return settings
        modes = render_settings.modes(settings, choices)
        approval, mode, edits = modes[_one_of("mode", value, list(modes))].policy
        sandbox = settings.sandbox
        if sandbox.mode != mode:
            sandbox = config.permissions.held(config.project(settings.cwd).narrowed(config.sandbox(mode)), sandbox)
        changed = replace(settings, approval=approval, sandbox=sandbox, edit_policy=edits)
        return config.held(with_folders(changed, settings.folders, config))
    if option == "effort":
        # An editor may send a level that it kept from another model, and the nearest one is then asked for.
        effort = value if value in EFFORTS else _one_of("effort", value, render_settings.efforts(settings, choices))
        return replace(settings, effort=None if effort == render_settings.NO_EFFORT else effort, plan_effort=None)
    _one_of("config option", option, ["mode", "model", "effort"])
    # Only the provider knows all of its models, so one that is not on offer is taken too.
    if not (0 < len(name := value.strip()) <= _LONGEST_MODEL and name.isprintable()):
        raise InvalidInputError(
            f"A model's name is one line of up to {_LONGEST_MODEL} characters. Give the provider's."
        )
    return with_model(settings, name, None, config)


def _one_of(what: str, value: str, known: list[str]) -> str:
    if value not in known:
        raise InvalidInputError(f"There is no {what} {value[:100]!r}. Use one of: {', '.join(known)}.")
    return value


def _part(block: wire.Block) -> Text | Image:
    match block:
        case wire.TextBlock():
            return Text(block.text)
        case wire.ImageBlock():
            return image_in(block.data, "The image")
        case wire.LinkBlock():
            return Text(f"[@{block.name}]({_path_or_uri(block.uri)})" if block.name else _path_or_uri(block.uri))
        case wire.ResourceBlock():
            return _embedded(block.resource)
        case wire.AudioBlock():
            raise InvalidInputError("moorage takes no audio. Send text, images or files.")
        case _:
            assert_never(block)


def _embedded(resource: wire.Resource) -> Text | Image:
    name, text = _path_or_uri(resource.uri), resource.text
    if text is None:
        if (resource.mime_type or "").startswith("image/") and "svg" not in (resource.mime_type or ""):
            return image_in(resource.blob or "", name[:200])
        try:
            text = decode_exactly(_bytes(resource.blob or "", name[:200]), name)
        except NotTextError:
            return Text(f"[{name} was attached, but is neither text nor an image, so its content is left out]")
    return Text(f"{name}:\n{fenced(text)}")


def _path_or_uri(uri: str) -> str:
    """Turns a file's URI into a path, which is what the model's tools take."""
    return unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri


def _bytes(encoded: str, name: str) -> bytes:
    try:
        return decode_base64(encoded, is_strict=False)
    except ValueError:
        raise InvalidInputError(f"{name} is not valid base64. Attach it again.") from None
