"""Finds the commands of a line that change git's data, such as `git add` and `git commit`."""

import os
import re
import shlex
from typing import NamedTuple

from moorage.shell.parts import parts_of
from moorage.shell.read_only import only_reads
from moorage.shell.survey import TooIntricateError, commands_in
from moorage.shell.syntax import MAX_BYTES, names

CHANGING = (
    *("add", "commit", "switch", "stash", "checkout", "restore", "reset", "rm", "mv", "merge"),
    *("cherry-pick", "revert", "branch", "tag"),
)
"""The subcommands that need only git's data. A rebase is not among them, since its plan can name programs."""

_LEAVE_FILES = names("add commit branch tag")
_READING = names(
    "blame cat-file check-ignore describe diff for-each-ref fsck grep log ls-files ls-tree merge-base rev-list "
    "rev-parse shortlog show show-ref status"
)
_LISTING = re.compile(
    r"stash (list|show)\b.*|(branch|tag)( -([arv]+|n\d*)| --(all|remotes|verbose|show-current|(sort|format)=\S*))*"
    r"( (-l|--list|--contains|--merged|--no-merged|--points-at)\b.*)?",
    re.S,
)
# These would do half their work, and then fail to write git's config.
_NEEDS_CONFIG = re.compile(
    r"branch( .*)? (-[cCmMu]|--(copy|move|(un)?set-upstream\S*))( .*)?"
    r"|(branch|checkout|switch)( .*)? (-t|--track\S*)( .*)?"
)
_QUIET_OPTIONS = names("--no-pager -P --no-optional-locks --literal-pathspecs")
_PLAIN_SETTING = re.compile(r"(user\.(name|email)|commit\.gpgsign)=.*", re.I | re.S)


class GitUse(NamedTuple):
    """What a line does with git."""

    directory: str | None
    """Where its changing commands run, or None if that is not certain or not one place."""
    commands: list[tuple[str, ...]]
    """The changing commands, without git's own options."""
    has_other_git: bool
    """Whether it also runs git for more than reading, as with `git push` or `git rebase`."""
    is_all: bool
    """Whether the rest of the line provably only reads."""

    @property
    def line(self) -> str:
        return " && ".join(map(shlex.join, self.commands))

    @property
    def changes_files(self) -> bool:
        return any(argv[1] not in _LEAVE_FILES for argv in self.commands)


def git_use(line: str, cwd: str) -> GitUse | None:
    """Gives None for a line that has no changing command. A wrong guess costs a question or a failure, and no more."""
    parts = parts_of(line)
    try:
        every = [part.argv for part in parts] if parts else commands_in(line[:MAX_BYTES])
    except TooIntricateError:
        return None
    here: str | None = cwd
    places, commands, has_other_git, is_all = set(), [], False, bool(parts)
    for index, (program, *words) in enumerate(every):
        if not parts and index and every[index - 1][0] == program and "".join(every[index - 1][1:2]).startswith("-"):
            continue  # the survey repeats a git command without its first option
        if program in ("cd", "pushd", "popd"):
            here = os.path.join(here, words[0]) if here and len(words) == 1 and words[0] else None
            is_all = is_all and not index
            continue
        is_git = os.path.basename(program) == "git"
        place, words, is_plain = _after_options(here, words) if is_git else (here, [], True)
        if _NEEDS_CONFIG.fullmatch(" ".join(words[:10])):
            has_other_git, is_all = True, False
        elif words and words[0] in CHANGING and not _LISTING.fullmatch(" ".join(words)):
            places.add(place and os.path.normpath(place))
            commands.append(("git", *words))
            is_all = is_all and is_plain and program == "git"
        else:
            has_other_git = has_other_git or bool(words and words[0] not in (*_READING, *CHANGING))
            is_all = is_all and parts is not None and only_reads(parts[index].source)
    return GitUse(places.pop() if len(places) == 1 else None, commands, has_other_git, is_all) if commands else None


def _after_options(place: str | None, words: list[str]) -> tuple[str | None, list[str], bool]:
    """Gives where git runs, its words from the subcommand on, and whether its options can name no program."""
    is_plain = True
    while words and words[0].startswith("-"):
        option, *words = words
        if option == "-C" and words:
            place, words = place and os.path.join(place, words[0]), words[1:]
        elif option == "-c" and words:
            is_plain, words = is_plain and bool(_PLAIN_SETTING.fullmatch(words[0])), words[1:]
        elif option not in _QUIET_OPTIONS:
            place = None
    return place, words, is_plain
