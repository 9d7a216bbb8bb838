"""Resolving a server's definition into what it really receives, and into the keys that decide who may share it."""

import os
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import unquote

from msgspec import Struct

from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.domain.variables import NETWORK_VARIABLES, standard_variables
from moorage.pool.runners.command import ServerCommand
from moorage.process.launcher import launcher_env
from moorage.wire import mcp
from moorage.wire.codec import encode, valid_text

_NETWORK_VARIABLES = (*NETWORK_VARIABLES, "CODEX_CA_CERTIFICATE")
PROJECT_VARIABLE = "CLAUDE_PROJECT_DIR"
"""Claude Code gives it to every server. So does the pool, or Claude Code could share with no other client."""


class Placement(NamedTuple):
    """What `scope.placement` has found on disk."""

    directory: str | None = None
    """Where the server runs if it is machine-wide."""
    path: str = ""
    """The PATH that it gets there."""
    marks: tuple[object, ...] = ()
    """What must be equal, beside the definition, for two leases to meet."""
    takes_code: bool = False
    """Its directory has files for its runner, and may supply them."""


_NOTHING_FOUND = Placement()


class Launch(Struct, frozen=True):
    """A definition, resolved for one client and workspace."""

    definition: ServerDefinition
    argv: tuple[str, ...]
    env: dict[str, str]
    """What the server is given. In an environment that is beside the variables it finds there."""
    launcher_env: dict[str, str]
    client_env: dict[str, str]
    """The client's whole environment, for reaching an HTTP server and the keyring."""
    workspace: str
    cwd: str
    """The directory of what runs on this machine."""
    umask: int
    key: str
    """The sharing key: only leases with the same one can ever meet in a process."""
    local_family: str
    """The key without the standard variables, which do not change what a server offers."""
    family: str
    """The key without those and without the workspace, which rarely does."""
    is_machine_wide: bool
    takes_code: bool

    def __repr__(self) -> str:
        return f"Launch(name={self.name!r})"

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def is_in_workspace(self) -> bool:
        """Whether the server is a process on this machine, and belongs to one workspace."""
        return not (self.is_machine_wide or self.definition.url or self.definition.environment)

    @property
    def defers_roots(self) -> bool:
        """Whether the server's agents have roots, and are not asked for them before the server wants them."""
        return self.definition.client_capabilities.get("roots", ()) is None

    @property
    def pinned_version(self) -> str | None:
        return self.env.get(mcp.VERSION_VARIABLE) or None


def local_command(definition: ServerDefinition, client: ClientContext, workspace: str) -> ServerCommand:
    """Returns the entry's command as it would run in the workspace."""
    argv = (_expand_home(definition.command, client.env), *definition.args)
    cwd = os.path.normpath(os.path.join(workspace, _expand_home(definition.cwd or "", client.env)))
    return ServerCommand(argv, standard_variables(client.env) | _chosen(definition, client), cwd)


def resolve(
    definition: ServerDefinition,
    client: ClientContext,
    workspace: str,
    secret: bytes,
    placement: Placement = _NOTHING_FOUND,
) -> Launch:
    """Works out what the server gets from this client and workspace, and the sharing key that follows from that."""
    client_env, environment, chosen = client.env, definition.environment, _chosen(definition, client)
    for_launcher = standard_variables(client_env) | launcher_env(client_env) if environment else {}
    argv: tuple[str, ...]
    identity: tuple[object, ...]
    if definition.url:
        argv, env, cwd = (), {}, workspace
        headers = sorted(definition.headers.items())
        identity = (definition.name, "http", definition.url, headers, encode(definition.oauth))
        network = {name: client_env[name] for name in _NETWORK_VARIABLES if name in client_env}
        surroundings, directory = for_launcher or network, ""
        if definition.headers_helper:  # what it prints may depend on anything that it can see
            identity += (definition.headers_helper, sorted(client_env.items()), workspace)
    elif environment:
        argv, env, cwd = (definition.command, *definition.args), chosen, workspace
        identity, surroundings = (definition.name, "stdio", argv), for_launcher | chosen
        directory = definition.cwd if definition.cwd and definition.cwd.startswith(("/", "~")) else workspace
        directory = "" if definition.scope == "machine" else directory
        identity += (definition.cwd,)
    elif placement.directory:
        argv, env, _ = local_command(definition, client, workspace)
        cwd = directory = placement.directory
        identity, surroundings = (definition.name, "stdio", argv), env | {"PATH": ""}
        env["PATH"] = placement.path
    else:
        argv, env, cwd = local_command(definition, client, workspace)
        if not definition.cwd:
            told = client_env.get(PROJECT_VARIABLE) if workspace == client.cwd else None
            env.setdefault(PROJECT_VARIABLE, told or workspace)
        identity, surroundings, directory = (definition.name, "stdio", argv), env, cwd
    if environment or definition.roots or definition.trusted_connectors:
        identity += (environment, definition.roots, definition.trusted_connectors)
    identity += ("an editor's",) * definition.is_editors  # which is never shown, so it must not pass for another
    identity += (
        (encode(definition.client_capabilities | _root_uris(definition)),) if definition.client_capabilities else ()
    )
    where = (directory, workspace) if definition.roots or definition.scope == "workspace" else directory
    rules = (definition.share, definition.direct_start, placement.marks)
    family = _digest(secret, "family", *identity, sorted(chosen.items()), definition.cwd)
    return Launch(
        definition=definition,
        argv=argv,
        env=env,
        launcher_env=for_launcher,
        client_env=client_env,
        workspace=workspace,
        cwd=cwd,
        umask=client.umask,
        key=_digest(secret, "key", *identity, sorted(surroundings.items()), where, *rules),
        local_family=_digest(secret, family, where),
        family=family,
        is_machine_wide=bool(placement.directory),
        takes_code=placement.takes_code,
    )


def differences(launches: Sequence[Launch]) -> list[str]:
    """Names what keeps these launches from one process. It gives no value, since any may be a secret."""
    facets = [_facets(each) for each in launches]
    names = dict.fromkeys(name for each in facets for name in each)
    return [name for name in names if any(each.get(name) != facets[0].get(name) for each in facets)]


def _facets(launch: Launch) -> dict[str, object]:
    definition, is_local = launch.definition, not launch.definition.url
    implied = [PROJECT_VARIABLE] * (launch.env.get(PROJECT_VARIABLE) == launch.cwd)
    return {
        "command line": launch.argv,
        "URL or headers": (definition.url, definition.headers),
        "directory": launch.cwd if is_local or definition.roots else None,
        "roots": (definition.roots, _root_uris(definition)),
        "sampling": definition.client_capabilities.get("sampling"),
        "share": definition.share,
        **{f"${valid_text(name)}": value for name, value in sorted(launch.env.items()) if name not in implied},
    }


def _chosen(definition: ServerDefinition, client: ClientContext) -> dict[str, str]:
    return {name: client.env[name] for name in definition.env_vars if name in client.env} | definition.env


def _root_uris(definition: ServerDefinition) -> dict[str, object]:
    """Returns an agent's roots without what agents write differently: names, escapes and a last slash."""
    if not (roots := definition.client_capabilities.get("roots")):
        return {"roots": roots} if "roots" in definition.client_capabilities else {}
    return {"roots": [unquote(str(each.get("uri") if isinstance(each, dict) else each)).rstrip("/") for each in roots]}


def _expand_home(path: str, env: Mapping[str, str]) -> str:
    return env["HOME"] + path[1:] if "HOME" in env and (path == "~" or path.startswith("~/")) else path


def _digest(secret: bytes, *parts: object) -> str:
    return blake2b(ascii(parts).encode(), key=secret, digest_size=20).hexdigest()
