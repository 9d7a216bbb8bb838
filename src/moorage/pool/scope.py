"""Where a local server runs: in its workspace, or in a neutral folder from which it serves all of them."""

import os
from collections.abc import Iterator
from pathlib import Path

from moorage.config.servers.trust import is_workspace_trusted
from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.home import server_folder
from moorage.pool.key import Launch, Placement, local_command
from moorage.pool.known import known_by_command
from moorage.pool.runners.command import ServerCommand, is_relative_path
from moorage.pool.runners.guard import Guard, Move, names_program_inside
from moorage.pool.runners.invocations import Invocations
from moorage.pool.runners.lines import package_line
from moorage.pool.server import executable
from moorage.wire.codec import valid_text

_FILES_NAMED = 3
_WHERE = {Move.LAUNCHER: ", and its launcher runs outside that directory", Move.SERVER: ", and outside that directory"}


def placement(definition: ServerDefinition, client: ClientContext, workspace: str, home: Path) -> Placement:
    """Reads the facts on disk that decide where the server runs, and with whom it can share."""
    if definition.url or definition.environment:
        return Placement()
    command = local_command(definition, client, workspace)
    has_own_directory = _has_own_directory(definition)
    is_known = definition.scope == "auto" and _works_anywhere(definition, command)
    is_trusted = takes_code = False
    if (definition.scope != "machine" or has_own_directory) and (guard := Guard(command, definition.env)).is_needed:
        is_trusted = _is_users_choice(definition, command) or is_workspace_trusted(home, command.cwd)
        takes_code = is_trusted and bool((is_known or package_line(command.argv)) and guard.supplied())
    if definition.scope != "machine" and (takes_code or not is_known):
        return Placement(marks=(directory_identity(command.cwd), is_trusted, takes_code), takes_code=takes_code)
    directory = command.cwd if has_own_directory else server_folder(str(home), "neutral", definition.name)
    programs = _programs(command._replace(cwd=directory))
    path = _without_workspace(command, workspace)
    if _programs(ServerCommand(command.argv, {"PATH": path}, directory)) != programs:
        path = command.env.get("PATH", os.defpath)
    marks = (programs, has_own_directory and directory_identity(directory))
    return Placement(directory=directory, path=path, marks=marks, takes_code=takes_code)


def is_trusted(launch: Launch, home: Path) -> bool:
    """Whether the directory that the server has from its workspace may supply code to it."""
    command = _in_workspace(launch)
    return _is_users_choice(launch.definition, command) or is_workspace_trusted(home, command.cwd)


def guarded(launch: Launch, command: ServerCommand, home: Path, neutral: str) -> tuple[ServerCommand, str | None]:
    """Returns the command as it runs in an untrusted workspace, and what the user is told of that. It may block.

    `command` is the launch's line, or the program that is started in place of that line's runner.
    """
    guard, written = Guard(command, launch.definition.env), _in_workspace(launch)
    files = guard.supplied() + (Guard(written, launch.definition.env).supplied() if command != written else [])
    return guard.guarded(home, neutral), _note(launch, files, guard.move())


def trust_note(launch: Launch, home: Path) -> str | None:
    """Returns what the user is told if trusting the workspace would change what runs. It may block."""
    definition = launch.definition
    if definition.url or definition.environment or definition.scope == "machine" or is_trusted(launch, home):
        return None
    guard = Guard(_in_workspace(launch), definition.env)
    return _note(launch, guard.supplied(), guard.move() if launch.is_in_workspace else Move.NOTHING)


def _note(launch: Launch, paths: list[str], move: Move) -> str | None:
    directory = _in_workspace(launch).cwd
    if not (files := [os.path.relpath(path, directory) for path in dict.fromkeys(paths)]):
        return None
    more = f" and {len(files) - _FILES_NAMED} more" if len(files) > _FILES_NAMED else ""
    return valid_text(
        f"MCP server '{launch.name}' runs without {', '.join(files[:_FILES_NAMED])}{more} of {directory}"
        f"{_WHERE.get(move, '')}, since the workspace is not trusted. "
        "To let it supply code, run `moorage trust` there."
    )


def _programs(command: ServerCommand) -> list[str]:
    """Returns the programs that PATH chooses for the command, and for whatever its launcher script runs."""
    lines = dict.fromkeys([command.argv, *Invocations(command).everywhere])
    return [program for argv in lines for program in executable.identity(argv, command.env, command.cwd)]


def _in_workspace(launch: Launch) -> ServerCommand:
    return ServerCommand(launch.argv, launch.env, launch.workspace if launch.is_machine_wide else launch.cwd)


def _has_own_directory(definition: ServerDefinition) -> bool:
    return bool(definition.cwd and definition.cwd.startswith(("/", "~")))


def _is_users_choice(definition: ServerDefinition, command: ServerCommand) -> bool:
    """Whether the entry itself names the directory, or a program in it, or comes from a list that was trusted."""
    return names_program_inside(command) or _has_own_directory(definition) or definition.is_repositorys


def _works_anywhere(definition: ServerDefinition, command: ServerCommand) -> bool:
    """Whether this is a known machine-wide server that nothing in its entry or its workspace ties to that workspace."""
    known, args = known_by_command(command.argv)
    if not known or known.scope != "machine":
        return False
    if _has_own_directory(definition):
        return True
    paths = [word for word in args if not word.startswith("-")]
    if known.takes_paths and not (paths and all(word.startswith(("/", "~")) for word in paths)):
        return False
    if definition.cwd or definition.roots or ("/" in command.argv[0] and not os.path.isabs(command.argv[0])):
        return False
    names = (*known.reads, *_values(definition, command, args))
    return not any(is_relative_path(name) or os.path.lexists(os.path.join(command.cwd, name)) for name in names)


def _values(definition: ServerDefinition, command: ServerCommand, args: tuple[str, ...]) -> Iterator[str]:
    """The arguments and variables that might be paths from the workspace."""
    words = [word.partition("=")[2] if word.startswith("-") else word for word in args]
    words += (command.env[name] for name in (*definition.env, *definition.env_vars) if name in command.env)
    return (word for word in words if word and not os.path.isabs(word) and "\0" not in word)


def _without_workspace(command: ServerCommand, workspace: str) -> str:
    """PATH without the directories of the workspace that happens to start a server for all."""
    is_home = Path(command.env.get("HOME", "/")).is_relative_to(workspace)
    directories = filter(os.path.isabs, command.env.get("PATH", os.defpath).split(os.pathsep))
    return os.pathsep.join(each for each in directories if is_home or not each.startswith(f"{workspace}/"))


def directory_identity(directory: str) -> tuple[int, int] | None:
    """Tells a directory from an earlier one at its path, in which a process stays when that is moved aside."""
    try:
        status = os.stat(directory)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
