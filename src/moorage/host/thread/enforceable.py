"""Holding a thread's settings to what its `.rules` files and this machine's sandbox allow, before it is opened."""

import asyncio

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.domain.errors import SandboxError
from moorage.domain.permissions import denies, in_force
from moorage.domain.settings import ClientContext, Sandbox, ThreadSettings
from moorage.host.services import Services
from moorage.host.thread.rules import ThreadRules


async def enforceable(
    services: Services, config: Config, client: ClientContext, settings: ThreadSettings
) -> ThreadSettings:
    """Gives the settings, or the strictest ones if a restriction cannot be enforced."""
    rules = ThreadRules(services, config)
    await rules.load(settings.cwd)
    await note_backends_lack(services, config, client, settings)
    return config.held(settings, strictest=True) if rules.unenforced or config.unenforced else settings


async def note_backends_lack(
    services: Services, config: Config, client: ClientContext, settings: ThreadSettings
) -> None:
    """Adds a sentence to `config.unenforced` if the backend cannot hold commands to the profile's paths."""
    sandbox = in_force(settings.sandbox, settings.folders)
    if not sandbox.paths:
        return
    confiner = services.confiner(config, client)
    # Choosing a backend needs only the roots, which spares a search for the profile's globs.
    roots = confiner.confinement(replace(sandbox, paths=()), settings.cwd)
    roots = roots or confiner.confinement(Sandbox("workspace-write"), settings.cwd)
    assert roots
    try:
        backend = await confiner.backend(roots)
    except SandboxError as error:
        lack = f"The permission profile's denied paths need a sandbox. {error}" if denies(sandbox) else None
    else:
        if backend.name != "landlock":
            return
        from moorage.sandbox.landlock import unprotected

        confinement = await asyncio.to_thread(confiner.confinement, sandbox, settings.cwd)
        lack = unprotected(confinement) if confinement else None
    if lack and lack not in config.unenforced:
        config.unenforced.append(lack)
