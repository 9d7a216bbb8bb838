"""What a server really receives, and the keys that follow from it."""

import os
from collections.abc import Mapping, Sequence
from hashlib import blake2b

from msgspec import Struct

from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.domain.variables import NETWORK_VARIABLES, standard_variables
from moorage.process.launcher import launcher_env
from moorage.wire import mcp
from moorage.wire.codec import encode, valid_text

_NETWORK_VARIABLES = (*NETWORK_VARIABLES, "CODEX_CA_CERTIFICATE")


class Launch(Struct, frozen=True):
    """A definition, resolved for one client and workspace."""

    definition: ServerDefinition
    argv: tuple[str, ...]
    env: dict[str, str]
    """What the server is given. In an environment that is beside the variables it finds there."""
    launcher_env: dict[str, str]
    client_env: dict[str, str]
    """All of it, for reaching an HTTP server and the keyring."""
    workspace: str
    cwd: str
    """Of what runs on this machine."""
    umask: int
    key: str
    """The sharing key: only leases with the same one can ever meet in a process."""
    local_family: str
    """The same without the standard variables, which do not change what a server offers."""
    family: str
    """And without the workspace, which rarely does."""

    def __repr__(self) -> str:
        return f"Launch(name={self.name!r})"

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def defers_roots(self) -> bool:
        """Its agents have roots, and are not asked for them before the server wants them."""
        return self.definition.lent.get("roots", ()) is None

    @property
    def pinned_version(self) -> str | None:
        return self.env.get(mcp.VERSION_VARIABLE) or None


def resolve(definition: ServerDefinition, client: ClientContext, workspace: str, secret: bytes) -> Launch:
    client_env, environment = client.env, definition.environment
    standard = standard_variables(client_env)
    chosen = {name: client_env[name] for name in definition.env_vars if name in client_env} | definition.env
    for_launcher = standard | launcher_env(client_env) if environment else {}
    argv: tuple[str, ...]
    identity: tuple[object, ...]
    if definition.url:
        argv, env, cwd = (), {}, workspace
        headers = sorted(definition.headers.items())
        identity = (definition.name, "http", definition.url, headers, encode(definition.oauth))
        network = {name: client_env[name] for name in _NETWORK_VARIABLES if name in client_env}
        surroundings, place = for_launcher or network, ""
        if definition.headers_helper:  # what it prints may depend on anything that it can see
            identity += (definition.headers_helper, sorted(client_env.items()), workspace)
    elif environment:
        argv, env, cwd = (definition.command, *definition.args), chosen, workspace
        identity, surroundings = (definition.name, "stdio", argv), for_launcher | chosen
        place = definition.cwd if definition.cwd and definition.cwd.startswith(("/", "~")) else workspace
        identity += (definition.cwd,)
    else:
        argv, env = (_expand_home(definition.command, client_env), *definition.args), standard | chosen
        cwd = place = os.path.normpath(os.path.join(workspace, _expand_home(definition.cwd or "", client_env)))
        identity, surroundings = (definition.name, "stdio", argv), env
    if environment or definition.roots or definition.trusted_connectors:
        identity += (environment, definition.roots, definition.trusted_connectors)
    identity += ("an editor's",) * definition.is_editors  # which is never shown, so it must not pass for another
    identity += (encode(definition.lent),) if definition.lent else ()
    where = (place, workspace) if definition.roots else place
    key = _digest(secret, "key", *identity, sorted(surroundings.items()), where, definition.share)
    family = _digest(secret, "family", *identity, sorted(chosen.items()), definition.cwd)
    local_family = _digest(secret, family, where)
    return Launch(
        definition, argv, env, for_launcher, client_env, workspace, cwd, client.umask, key, local_family, family
    )


def differences(launches: Sequence[Launch]) -> list[str]:
    """What keeps these from one process, for the user. It gives no value, since any may be a secret."""
    facets = [_facets(each) for each in launches]
    names = dict.fromkeys(name for each in facets for name in each)
    return [name for name in names if any(each.get(name) != facets[0].get(name) for each in facets)]


def _facets(launch: Launch) -> dict[str, object]:
    definition, is_local = launch.definition, not launch.definition.url
    return {
        "command line": launch.argv,
        "URL or headers": (definition.url, definition.headers),
        "directory": launch.cwd if is_local or definition.roots else None,
        "roots": (definition.roots, definition.lent.get("roots", False)),
        "sampling": definition.lent.get("sampling"),
        "share": definition.share,
        **{f"${valid_text(name)}": value for name, value in sorted(launch.env.items())},
    }


def _expand_home(path: str, env: Mapping[str, str]) -> str:
    return env["HOME"] + path[1:] if "HOME" in env and (path == "~" or path.startswith("~/")) else path


def _digest(secret: bytes, *parts: object) -> str:
    return blake2b(ascii(parts).encode(), key=secret, digest_size=20).hexdigest()
