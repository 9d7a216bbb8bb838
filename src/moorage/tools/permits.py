"""Whether the user's rules allow a command line: those stored by "always allow", and `allow` in `.rules` files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.config.project import is_in_own_repository
from moorage.config.rules import Rule
from moorage.domain.errors import SandboxError
from moorage.shell.parts import Part, parts_of
from moorage.shell.read_only import only_reads
from moorage.shell.syntax import names
from moorage.tools.context import ToolContext

_MOVES = names("cd pushd popd")
# The options with which these show nothing but the files that their words name. The others walk whole trees.
_NARROW_READS = {
    **dict.fromkeys(names("cat cut head nl sed sort tail tr uniq wc"), r"-[A-Za-z0-9,:]*|--(?:lines|bytes)=\d+"),
    **dict.fromkeys(names("date echo false printf pwd true which"), ".*"),
    "grep": r"-[EFHPchilnoqsvwx]*[ABCem]?\d*|--colou?r=\w+|--line-buffered",
    "ls": r"-[1AFSadhlrt]+",
}
_GIT_LISTS = names("branch log rev-list rev-parse show status")
_GIT_SUMMARIES = names("--stat --shortstat --numstat --name-only --name-status --cached --staged")


def is_allowed(context: ToolContext, stored: Sequence[Rule], line: str, cwd: str, *, unconfined: bool) -> bool:
    """Tells whether each command of a line matches a rule or only reads, and at least one matches.

    `stored` has the project's rules. `unconfined` says that no sandbox would hold the line.
    """
    written = context.policy.command_rules
    if not (stored or written.allowing) or not (parts := parts_of(line)):
        return False
    leaves_sandbox, root = unconfined and not context.policy.has_full_access, context.project
    places = [Path(os.path.realpath(cwd))]
    if len(parts) > 1 and (target := _target_of_cd(parts[0])) is not None:
        places, parts = [*places, Path(os.path.realpath(places[0] / target))], parts[1:]
    # A confined command can plant a repository, whose hooks and config would then run outside.
    if leaves_sandbox and not all(is_in_own_repository(place, root) for place in places):
        return False
    if leaves_sandbox and any(part.argv[0] in _MOVES for part in parts):
        return False
    is_at_home = all(place.is_relative_to(root) for place in places)
    # One that was allowed inside the sandbox is not thereby allowed outside it.
    stored = [rule for rule in stored if is_at_home and (rule.unconfined or not unconfined)]

    def matches(part: Part, is_fed: bool) -> bool:
        """A rule after which nothing may follow takes no new input either, since that could be a program."""
        fitting = (rule for rule in stored if not (is_fed and rule.then == "nothing"))
        return not part.expands and (written.allows(part.argv) or any(rule.covers(part.argv) for rule in fitting))

    reads = [part for part in parts if not matches(part, part.has_heredoc)]
    is_piped_to_safely = all(matches(part, True) for part in parts if part.joint == "|" and part not in reads)
    if not reads or len(reads) == len(parts) or not is_piped_to_safely:
        return not reads
    has_moved = any(part.argv[0] in _MOVES for part in parts) or not all(
        is_in_own_repository(place, root) for place in places
    )
    if not all(only_reads("cd . && " * has_moved + part.source) for part in reads):
        return False
    return not leaves_sandbox or _show_nothing_hidden(context, reads, places)


def _target_of_cd(part: Part) -> str | None:
    """The directory of a plain `cd`. With `..` the shell would go back along a link, where the kernel would not."""
    match part.argv:
        case ("cd", target) if not (part.expands or target.startswith(("-", "+")) or ".." in Path(target).parts):
            return target
    return None


def _show_nothing_hidden(context: ToolContext, reads: Sequence[Part], places: Sequence[Path]) -> bool:
    """Tells whether reads that would run outside the sandbox could only show what they could inside it."""
    if not all(map(_is_narrow, reads)):
        return False
    try:
        # What a profile denies stays denied out there, so its globs need no search.
        confinement = context.confiner.confinement(replace(context.policy.sandbox, paths=()), context.policy.cwd)
    except SandboxError:
        return False
    words = [word for part in reads for word in part.argv[1:]]
    paths = (os.path.realpath(place / word) for place in places for word in words)
    return confinement is None or all(map(confinement.may_read, paths))


def _is_narrow(part: Part) -> bool:
    program, *words = part.argv
    if program == "git":
        words = [word for word in words if word not in ("--no-pager", "-P", "--no-optional-locks")]
        is_summary = words[0] == "diff" and bool(words[1:]) and _GIT_SUMMARIES.issuperset(words[1:])
        shows_changes = words[0] == "status" and any(re.match(r"-[a-z]*v|--verbose", word) for word in words)
        return is_summary or (words[0] in _GIT_LISTS and not shows_changes)
    if part.expands or program not in _NARROW_READS:
        return False
    return all(re.fullmatch(_NARROW_READS[program], word, re.S) for word in words if word.startswith("-"))
