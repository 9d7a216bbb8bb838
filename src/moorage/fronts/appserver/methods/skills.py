"""The app-server's requests about skills."""

import asyncio
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from moorage.config.edit.key_paths import Edit
from moorage.config.load import Config
from moorage.config.skills.settings import switches_in
from moorage.config.skills.skills import Fault, Skill, find_skills
from moorage.domain.errors import InvalidInputError
from moorage.domain.settings import ClientContext
from moorage.files.guarded import anything
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.fronts.appserver.methods.config import current_config, write_edits
from moorage.host.host import Host
from moorage.host.thread.settings import workspace
from moorage.wire.appserver import AbsolutePath, Params
from moorage.wire.codec import valid_text
from moorage.wire.mcp import JsonObject

_EXTRA_ROOTS = "skills.extra_roots"


class SkillsList(Params):
    cwds: Annotated[list[str], Meta(max_length=100)] | None = None


class Switch(Params):
    """The params of `skills/config/write`."""

    enabled: bool
    name: str | None = None
    path: AbsolutePath | None = None


class ExtraRoots(Params):
    extra_roots: Annotated[list[AbsolutePath], Meta(max_length=100)]


async def skills_list(connection: AppServerConnection, params: SkillsList) -> JsonObject:
    config, client = await current_config(connection), connection.client
    return {
        "data": [
            await asyncio.to_thread(_entry, connection.host, config, client, cwd) for cwd in params.cwds or [client.cwd]
        ]
    }


async def switch(connection: AppServerConnection, params: Switch) -> JsonObject:
    if bool(params.name) == bool(params.path):
        raise InvalidInputError("skills/config/write needs either a name or a path.")
    key, target = ("name", params.name) if params.name else ("path", params.path)

    def edits_for(values: dict[str, Any]) -> list[Edit]:
        others = [entry for entry in switches_in(values) if entry.get(key) != target]
        return [Edit(("skills", "config"), [*others, {key: target, "enabled": params.enabled}])]

    await write_edits(connection, edits_for)
    connection.notify("skills/changed", {})
    return {"effectiveEnabled": (await current_config(connection)).skill_switches.allows(params.name, params.path)}


async def set_extra_roots(connection: AppServerConnection, params: ExtraRoots) -> JsonObject:
    """Sets more folders of skills. Like any override, they apply to the threads that this client loads from now on."""
    others = [each for each in connection.client.overrides if each[0] != _EXTRA_ROOTS]
    connection.client = replace(connection.client, overrides=(*others, (_EXTRA_ROOTS, params.extra_roots)))
    connection.notify("skills/changed", {})
    return {}


METHODS: dict[str, Method] = {
    "skills/list": (SkillsList, skills_list),
    "skills/config/write": (Switch, switch),
    "skills/extraRoots/set": (ExtraRoots, set_extra_roots),
}


def _entry(host: Host, config: Config, client: ClientContext, written: str) -> JsonObject:
    try:
        cwd = workspace(client.cwd, written)
    except InvalidInputError as error:
        return _listing(written, [], [Fault(written, str(error))])
    confinement = host.confiner(config, client).confinement(config.moved(config.defaults, cwd).sandbox, cwd)
    return _listing(cwd, *find_skills(config, cwd, client.env, confinement.may_read if confinement else anything))


def _listing(cwd: str, skills: list[Skill], faults: list[Fault]) -> JsonObject:
    return {
        "cwd": valid_text(cwd),
        "skills": [_skill(skill) for skill in skills],
        "errors": [{"path": valid_text(path), "message": valid_text(message)} for path, message in faults],
    }


def _skill(skill: Skill) -> JsonObject:
    return {
        "name": skill.name,
        "description": skill.description,
        "shortDescription": skill.summary,
        "path": skill.path,
        "scope": skill.scope,
        "enabled": skill.is_enabled,
    }
