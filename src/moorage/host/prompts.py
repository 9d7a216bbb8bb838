"""A workspace's saved prompts, for every front that has slash commands. They are read afresh at each call."""

import asyncio
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from moorage.config.load import Config
from moorage.config.prompts.expansion import Expansion, expand
from moorage.config.prompts.finding import SavedPrompt, find_prompts
from moorage.config.skills.skills import Fault
from moorage.domain.errors import InvalidInputError
from moorage.domain.settings import ThreadSettings
from moorage.host.denied_paths import not_denied
from moorage.host.thread.thread import Thread


class Place(NamedTuple):
    """Where prompts are looked for: at a thread, or at one that is about to begin."""

    config: Config
    settings: ThreadSettings
    env: Mapping[str, str]


def place_of(thread: Thread) -> Place:
    return Place(thread.config, thread.state.settings, thread.client.env)


async def offered_prompts(place: Place, taken: Collection[str]) -> tuple[list[SavedPrompt], list[Fault]]:
    """Gives the prompts to offer, and the files that are left out. `taken` has the front's own commands."""
    prompts, faults = await asyncio.to_thread(_find, place, taken)
    return [each for each in prompts if each.is_for_people], faults


async def expand_prompt(place: Place, name: str, typed: str, taken: Collection[str]) -> Expansion | None:
    """Expands the prompt of this name, or gives None if there is none. Raises InvalidInputError.

    The end of a name will do if only one has it, as `fix` for `prompts:fix`.
    """
    prompts, faults = await asyncio.to_thread(_find, place, taken)
    name = name.lower()
    fitting = [each for each in prompts if each.name == name]
    fitting = fitting or [each for each in prompts if f"{each.scope}:{each.name}".endswith(f":{name}")]
    fitting = fitting or [each for each in prompts if f"{each.scope}:{each.name}" == name]
    if len(fitting) > 1:
        raise InvalidInputError(f"/{name} may mean {' or '.join(f'/{each.name}' for each in fitting[:5])}. Say which.")
    if fitting:
        return await asyncio.to_thread(expand, fitting[0], typed, place.settings.model or "")
    for path, why in faults:
        if Path(path).stem.lower() == name.rpartition(":")[2]:
            raise InvalidInputError(f"The command in {path} is left out. {why}")
    return None


def _find(place: Place, taken: Collection[str]) -> tuple[list[SavedPrompt], list[Fault]]:
    config, settings, env = place
    return find_prompts(config.homes, settings.cwd, env, not_denied([settings], settings.cwd, env), taken)
