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
from moorage.cli.ui.progress import Progress
from moorage.cli.ui.terminal import counted, remark, show
from moorage.config.adopt.backups import Backups
from moorage.config.adopt.entries import AgentEntry, is_toml, read_agent_file
from moorage.config.adopt.places import AgentFile, chosen_places, distinct, is_shared
from moorage.config.adopt.revision import Revision, revised
from moorage.config.adopt.rules.rulebook import Rulebook
from moorage.config.adopt.wrapping import HubCommand, Outcome, unwrapped, within_rules, wrapped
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
    place: AgentFile
    decide: Callable[[AgentEntry], Outcome]
    shown: Revision
    standard: tuple[str, ...] | None = None
    """For a file whose entries may gain these names in `env_vars`."""


def run(options: Namespace) -> int:
    home = Path(find_home())
    backups = Backups(home)
    places = chosen_places(options.agents, options.file, os.environ, Path.cwd())
    if options.undo and not options.agents and not options.file:
        places = distinct([*places, *map(AgentFile, backups.files())])
    plans, failures = [], 0
    with Progress("Reading the agents' files") as progress:
        for done, place in enumerate(places):
            progress.update(done=done, total=len(places))
            try:
                plan = _undoing(place, backups) if options.undo else _adopting(place, home)
            except ConfigError as error:
                remark(f"moorage: {error} It is left as it is.")
                failures += 1
                continue
            if plan.shown.changes:
                show(*diff_lines(place, plan.shown.changes), "")
                plans.append(plan)
            for note in plan.shown.notes:
                remark(f"{place.path}: {note}")
    if not plans:
        if not failures:
            show(_why_nothing(places, options.undo))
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


def _adopting(place: AgentFile, home: Path) -> _Plan:
    hub = HubCommand(_own_command(), str(home), is_default_home=home == Path(os.path.expanduser("~/.moorage")))
    hub = hub._replace(standard=tuple(standard_variables(os.environ)))
    if shared := is_shared(place):
        hub = HubCommand(("moorage",))  # this machine's paths would mean nothing on another
    rules = Rulebook(place, os.environ, Path.cwd())

    def decide(entry: AgentEntry) -> Outcome:
        try:
            outcome = within_rules(entry, wrapped(entry, hub, inherits=not is_toml(place.path)), rules)
        except ConfigError as error:
            raise ConfigError(f"{error} That file may have rules for the servers in {place.path}.") from None
        is_new = outcome.launch and not entry.hub
        return (is_new and _for_lack_of_trust(entry, place, home)) or outcome

    plan = _planned(place, decide)
    if place.agent == "qwen" and place.project and plan.shown.changes:
        plan.shown.notes.append("Qwen Code will ask you again to approve the servers that change.")
    plan = plan._replace(standard=hub.standard if is_toml(place.path) else None)
    if not shared or not plan.shown.changes:
        return plan
    note = "git tracks this file, and whoever uses it would need moorage on their PATH."
    if place.is_named:
        return plan._replace(shown=plan.shown._replace(notes=[*plan.shown.notes, note]))
    note += f" It is left as it is. `moorage adopt --file {shlex.quote(str(place.path))}` adopts it."
    return plan._replace(shown=plan.shown._replace(changes=[], notes=[note]))


def _for_lack_of_trust(entry: AgentEntry, place: AgentFile, home: Path) -> Outcome | None:
    """Leaves an entry alone if it takes code from its own directory, which the hub would keep from it."""
    project, own = entry.project or place.project, entry.written.get("cwd")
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
    return Outcome(
        note=f"is left as it is. It takes code from {files[0]}, which the hub allows only in a trusted workspace. "
        f"Run `moorage trust` in {directory}, and adopt it again."
    )


def _undoing(place: AgentFile, backups: Backups) -> _Plan:
    originals = backups.originals(place.path)
    return _planned(place, lambda entry: unwrapped(entry, *originals.get(entry.path, ())))


def _planned(place: AgentFile, decide: Callable[[AgentEntry], Outcome]) -> _Plan:
    return _Plan(place, decide, revised(place.path, read_agent_file(place.path), decide))


def _own_command() -> tuple[str, ...]:
    """By its full path, since an agent that starts from the desktop has a short PATH. Links outlast upgrades."""
    beside = os.path.join(os.path.dirname(sys.executable), "moorage")
    started_as = sys.argv[0] if os.path.basename(sys.argv[0]) == "moorage" else beside
    if not (script := shutil.which(started_as)):
        return (sys.executable, "-m", "moorage")
    on_path = shutil.which("moorage")
    return (os.path.abspath(on_path if on_path and os.path.samefile(on_path, script) else script),)


def _write(plan: _Plan, home: Path, backups: Backups) -> bool:
    path, copies = plan.place.path, []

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


def _why_nothing(places: list[AgentFile], is_undo: bool) -> str:
    if not places:
        return "No agent's MCP configuration was found. Give its path with --file."
    state = "no server goes" if is_undo else "no further server can go"
    return f"Nothing to change: {state} through the hub in {', '.join(str(place.path) for place in places)}."
