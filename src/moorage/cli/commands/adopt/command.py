"""`moorage adopt`: sending other agents' stdio servers through the hub, and back."""

import os
import re
import shlex
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from moorage.cli.commands.adopt.diff import diff_lines
from moorage.cli.ui.keyboard import agrees
from moorage.cli.ui.progress import ProgressLine
from moorage.cli.ui.terminal import counted, remark, show
from moorage.config.adopt.agent_files import AgentFile, chosen_files, distinct, is_shared
from moorage.config.adopt.backups import Backups
from moorage.config.adopt.entries import AgentEntry, is_toml, read_agent_file
from moorage.config.adopt.revision import Revision, revised
from moorage.config.adopt.rules.rulebook import Rulebook
from moorage.config.adopt.wrapping import EntryOutcome, HubCommand, unwrapped, within_rules, wrapped
from moorage.config.servers.trust import is_workspace_trusted
from moorage.domain.errors import ConfigError
from moorage.domain.variables import standard_variables
from moorage.files.atomic import rewrite
from moorage.home import find_home, prepare_home
from moorage.pool.runners.command import ServerCommand
from moorage.pool.runners.guard import Guard, names_program_inside

_ABOUT_VARIABLES = (
    "Through the hub, a server gets the standard variables, such as PATH and HOME, and those listed after --env.",
    "It no longer inherits any other. To add one, put its name in that list: --env A,B.",
)


class _Plan(NamedTuple):
    """What is to change in one agent's file: how each entry is decided, and the revision that the user is shown."""

    agent_file: AgentFile
    decide: Callable[[AgentEntry], EntryOutcome]
    shown: Revision
    standard: tuple[str, ...] | None = None
    """The names that the file's entries may gain in `env_vars`, if it has that key."""


def run(options: Namespace) -> int:
    home = Path(find_home())
    backups = Backups(home)
    agent_files = chosen_files(options.agents, options.file, os.environ, Path.cwd())
    if options.undo and not options.agents and not options.file:
        agent_files = distinct([*agent_files, *map(AgentFile, backups.files())])
    plans, failures = [], 0
    with ProgressLine("Reading the agents' files") as progress:
        for done, agent_file in enumerate(agent_files):
            progress.update(done=done, total=len(agent_files))
            try:
                plan = _undoing(agent_file, backups) if options.undo else _adopting(agent_file, home)
            except ConfigError as error:
                remark(f"moorage: {error} It is left as it is.")
                failures += 1
                continue
            if plan.shown.changes:
                show(*diff_lines(agent_file, plan.shown.changes), "")
                plans.append(plan)
            for note in plan.shown.notes:
                remark(f"{agent_file.path}: {note}")
    if not plans:
        if not failures:
            show(_why_nothing(agent_files, options.undo))
        return int(bool(failures))
    if not options.undo:
        show(*_ABOUT_VARIABLES)
    if options.dry_run:
        show("This was a dry run, so nothing was changed.")
        return int(bool(failures))
    if not options.yes and not agrees(f"Change {counted(len(plans), 'file')}?", "nothing was changed"):
        show("Nothing was changed.")
        return 1
    prepare_home(str(home))
    written = [_write(plan, home, backups) for plan in plans]
    if any(written):
        show("Restart those agents for this to take effect." + ("" if options.undo else " --undo takes it back."))
    return int(bool(failures) or not all(written))


def _adopting(agent_file: AgentFile, home: Path) -> _Plan:
    """Plans the changes that send a file's servers through the hub."""
    hub = HubCommand(_own_command(), str(home), is_default_home=home == Path(os.path.expanduser("~/.moorage")))
    hub = hub._replace(standard=tuple(standard_variables(os.environ)))
    if shared := is_shared(agent_file):
        hub = HubCommand(("moorage",))  # this machine's paths would mean nothing on another
    rules = Rulebook(agent_file, os.environ, Path.cwd())

    def decide(entry: AgentEntry) -> EntryOutcome:
        try:
            outcome = within_rules(entry, wrapped(entry, hub, inherits=not is_toml(agent_file.path)), rules)
        except ConfigError as error:
            raise ConfigError(f"{error} That file may have rules for the servers in {agent_file.path}.") from None
        is_new = outcome.launch and not entry.hub
        return (is_new and _for_lack_of_trust(entry, agent_file, home)) or outcome

    plan = _planned(agent_file, decide)
    if agent_file.agent == "qwen" and agent_file.project and plan.shown.changes:
        plan.shown.notes.append("Qwen Code will ask you again to approve the servers that change.")
    plan = plan._replace(standard=hub.standard if is_toml(agent_file.path) else None)
    if not shared or not plan.shown.changes:
        return plan
    note = "git tracks this file, and whoever uses it would need moorage on their PATH."
    if agent_file.is_named:
        return plan._replace(shown=plan.shown._replace(notes=[*plan.shown.notes, note]))
    note += f" It is left as it is. `moorage adopt --file {shlex.quote(str(agent_file.path))}` adopts it."
    return plan._replace(shown=plan.shown._replace(changes=[], notes=[note]))


def _for_lack_of_trust(entry: AgentEntry, agent_file: AgentFile, home: Path) -> EntryOutcome | None:
    """Leaves an entry alone if it takes code from its own directory, which the hub would keep from it."""
    project, own = entry.project or agent_file.project, entry.written.get("cwd")
    directory = os.path.join(project or "", os.path.expanduser(own) if isinstance(own, str) else "")
    is_for_all_projects = not os.path.isabs(directory)
    if is_workspace_trusted(home, directory := os.path.abspath(directory)):
        return None
    env = standard_variables(os.environ) | {name: str(value) for name, value in entry.env.items()}
    command = ServerCommand(tuple(map(str, entry.words)), env, directory)
    files = [] if names_program_inside(command) else Guard(command, {}).supplied()
    if is_for_all_projects:  # the current one counts only if it has the server itself
        words = re.findall(r"[\w-]+", " ".join(command.argv[1:]))
        files = [file for file in files if os.path.basename(file).removesuffix(".py") in words]
    if not files:
        return None
    return EntryOutcome(
        note=f"is left as it is. It takes code from {files[0]}, which the hub allows only in a trusted workspace. "
        f"Run `moorage trust` in {directory}, and adopt it again."
    )


def _undoing(agent_file: AgentFile, backups: Backups) -> _Plan:
    """Plans the changes that give a file's servers their own commands back."""
    originals = backups.originals(agent_file.path)
    return _planned(agent_file, lambda entry: unwrapped(entry, *originals.get(entry.path, ())))


def _planned(agent_file: AgentFile, decide: Callable[[AgentEntry], EntryOutcome]) -> _Plan:
    return _Plan(agent_file, decide, revised(agent_file.path, read_agent_file(agent_file.path), decide))


def _own_command() -> tuple[str, ...]:
    """Returns the command that runs this moorage, for other agents' files.

    It has the full path, since an agent that starts from the desktop has a short PATH. A link is preferred, as links
    outlast upgrades.
    """
    beside = os.path.join(os.path.dirname(sys.executable), "moorage")
    started_as = sys.argv[0] if os.path.basename(sys.argv[0]) == "moorage" else beside
    if not (script := shutil.which(started_as)):
        return (sys.executable, "-m", "moorage")
    on_path = shutil.which("moorage")
    return (os.path.abspath(on_path if on_path and os.path.samefile(on_path, script) else script),)


def _write(plan: _Plan, home: Path, backups: Backups) -> bool:
    """Backs a file up and carries out its plan. Returns False, having said why, if the file is left as it is."""
    path, copies = plan.agent_file.path, []

    def content() -> bytes:
        # Agents keep their state in these files, so one may well have changed while the question was open.
        data = read_agent_file(path)
        revision = revised(path, data, plan.decide)
        if revision.changes == plan.shown.changes:
            copies.append(backups.keep(path, data, plan.standard))
            if read_agent_file(path) == data:
                return revision.data
        raise ConfigError(f"{path} has changed since the diff was made, so it is left as it is. Run this again.")

    try:
        rewrite(path, content, lock_in=home)
    except ConfigError as error:
        remark(f"moorage: {error}")
        return False
    show(f"Changed {counted(len(plan.shown.changes), 'server')} in {path}. The backup is {copies[0]}")
    return True


def _why_nothing(agent_files: list[AgentFile], is_undo: bool) -> str:
    if not agent_files:
        return "No agent's MCP configuration was found. Give its path with --file."
    state = "no server goes" if is_undo else "no further server can go"
    return f"Nothing to change: {state} through the hub in {', '.join(str(each.path) for each in agent_files)}."
