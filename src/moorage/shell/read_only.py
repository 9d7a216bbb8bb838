"""Decides whether a command line provably only reads. Whatever is not listed here counts as a write."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from moorage.shell.syntax import names, simple_commands

Check = Callable[[Sequence[str]], bool]

# No flag or operand makes these write or run anything, so it does not matter what a glob expands to.
_HARMLESS = names(
    "basename cat cd cmp cut dirname du echo false grep head id ls nl pwd readlink realpath stat tail tr true uname "
    "wc which whoami"
)


def only_reads(command: str) -> bool:
    """True only if no command in the text can be told by its arguments to write, run a program or use the network."""
    commands = simple_commands(command)
    if commands is None:
        return False
    moved = False
    for program, *words in commands:
        name = program.text
        moved = moved or name == "cd"
        if name in _HARMLESS:
            continue
        # A repository planted in another directory can name programs in its configuration.
        if name not in _CHECKS or (name == "git" and moved) or any(word.expands for word in words):
            return False
        if not _CHECKS[name]([word.text for word in words]):
            return False
    return True


class _Arguments(NamedTuple):
    flags: list[tuple[str, str]]
    operands: list[str]


class _Flags:
    """The flags a program may be given. Long ones match in full only, which shuts out every abbreviation.

    `short` is in getopt's notation: `x:` needs a value and `x::` may have one attached. In `long`, `name=` needs a
    value and any other may have one attached. Without `permute`, flags must precede operands, since a BSD or POSIX
    program takes later ones for operands.
    """

    def __init__(self, short: str, long: str, *, permute: bool = True) -> None:
        self._short: dict[str, str] = dict(re.findall(r"([^:])(:*)", short))
        self._long = {name.rstrip("="): name.endswith("=") for name in long.split()}
        self._permute = permute

    def allow(self, args: Sequence[str]) -> bool:
        return self.parse(args) is not None

    def parse(self, args: Sequence[str]) -> _Arguments | None:
        found = _Arguments([], [])
        rest = iter(args)
        for arg in rest:
            if arg == "-" or not arg.startswith("-"):
                found.operands.append(arg)
            elif found.operands and not self._permute:
                return None
            elif arg == "--":
                found.operands.extend(rest)
            elif (flag := self._last_flag(arg)) is None:
                return None
            else:
                name, value = flag
                if value is None:
                    value = next(rest, None)
                    # A version of the program that wants no value here would read this word as a flag.
                    if value is None or (value.startswith("-") and name not in ("e", "regexp")):
                        return None
                found.flags.append((name, value))
        return found

    def _last_flag(self, arg: str) -> tuple[str, str | None] | None:
        """The flag that ends a word and its value, which is None if the next word holds it."""
        if arg.startswith("--"):
            name, equals, value = arg[2:].partition("=")
            if name not in self._long:
                return None
            return name, None if self._long[name] and not equals else value
        for end, letter in enumerate(arg[1:], 2):
            if letter not in self._short:
                return None
            if colons := self._short[letter]:
                return letter, None if colons == ":" and not arg[end:] else arg[end:]
        return arg[-1], ""


_RG = _Flags(
    "0.abcFhHiIlLnNopPqsSuUvVwxA:B:C:d:e:E:f:g:j:m:M:r:t:T:",
    "after-context= before-context= binary byte-offset case-sensitive color= column context= count count-matches "
    "crlf encoding= engine= file= files files-with-matches files-without-match fixed-strings follow glob= heading "
    "help hidden iglob= ignore-case ignore-file= invert-match json line-number line-regexp max-columns= "
    "max-columns-preview max-count= max-depth= max-filesize= multiline multiline-dotall no-config no-filename "
    "no-heading no-ignore no-ignore-vcs no-line-number no-messages null only-matching passthru pcre2 pretty quiet "
    "regexp= replace= smart-case sort= sortr= stats text threads= trim type= type-list type-not= unrestricted "
    "version vimgrep with-filename word-regexp",
)
_SORT = _Flags(
    "bcCdfghimMnrRsuVzk:t:",
    "check dictionary-order field-separator= general-numeric-sort human-numeric-sort ignore-case key= "
    "ignore-leading-blanks merge month-sort numeric-sort reverse stable unique version-sort zero-terminated",
)
_DIFF = _Flags(
    "abBcdEiNpqrstTuwyZC:F:I:U:W:x:X:",
    "brief color context exclude= exclude-from= ignore-all-space ignore-blank-lines ignore-case label= minimal "
    "ignore-space-change ignore-trailing-space new-file no-dereference recursive report-identical-files "
    "show-c-function side-by-side strip-trailing-cr suppress-common-lines text unified width=",
)
_FILE = _Flags("0bhikLN", "brief dereference extension keep-going mime mime-encoding mime-type no-dereference")
_UNIQ = _Flags(
    "cdDiuzf:s:w:",
    "all-repeated check-chars= count group ignore-case repeated skip-chars= skip-fields= unique zero-terminated",
    permute=False,
)
_DATE = _Flags("Rud:r:I::", "date= iso-8601 reference= rfc-3339= rfc-email universal utc")
_SED = _Flags("Enrsuze:", "expression= null-data quiet regexp-extended separate silent", permute=False)
_TREE = _Flags(
    "aACdDfFghiJlnNpqQrstuUvxI:L:P:",
    "charset= dirsfirst du filelimit= filesfirst gitignore ignore-case matchdirs noreport prune si sort=",
)


def _uniq(args: Sequence[str]) -> bool:
    # A second operand is the output file.
    found = _UNIQ.parse(args)
    return found is not None and len(found.operands) <= 1


def _date(args: Sequence[str]) -> bool:
    # An operand that is not a format sets the clock.
    found = _DATE.parse(args)
    return found is not None and all(operand.startswith("+") for operand in found.operands)


def _tree(args: Sequence[str]) -> bool:
    # tree takes a value from the next word and goes on with the bundle: `-Lo 1 out` writes. Old ones ignore `--`.
    return _TREE.allow(args) and not any(arg == "--" or re.match(r"-[^-]*[ILP].", arg, re.DOTALL) for arg in args)


# Versions of sed disagree on whether a slash inside brackets ends the expression, so none may be there.
# No group is possessive: Python before 3.11.5 matches those wrongly. The alternatives are disjoint, so none needs it.
_BRACKET = r"\[\^?+(?:\[:[a-z]+:\]|[^][/\\\n])+\]"
_PATTERN = rf"/(?:[^[/\\\n]|\\.|{_BRACKET})*/"
_ADDRESS = rf"(?:[0-9]+(?:~[0-9]+)?|\$|{_PATTERN})"
_SED_COMMAND = rf"(?:{_ADDRESS}(?:,(?:{_ADDRESS}|\+[0-9]+))?)? *+!?(?:[pdq=]|s{_PATTERN}(?:[^/\\\n]|\\.)*/[gpI0-9]*)"
_SED_SCRIPT = re.compile(rf"(?: *+{_SED_COMMAND} *+(?:[;\n]|\Z))+")


def _sed(args: Sequence[str]) -> bool:
    found = _SED.parse(args)
    if found is None:
        return False
    scripts = [value for name, value in found.flags if name in ("e", "expression")] or found.operands[:1]
    return bool(scripts) and all(_SED_SCRIPT.fullmatch(script) for script in scripts)


_FORMAT = re.compile(r"""(?:[^%\\]|\\[nrt\\"']|%%|%-?[0-9]{0,3}(?:\.[0-9]{1,3})?[sd])*""")


def _printf(args: Sequence[str]) -> bool:
    # -v and %n set a variable such as PATH, and so can the argument of %d, which zsh evaluates as arithmetic.
    if not args or args[0].startswith("-") or not _FORMAT.fullmatch(args[0]):
        return False
    return not re.search(r"%[-.0-9]*d", args[0]) or all(re.fullmatch(r"-?[0-9]+", arg) for arg in args[1:])


_FIND_ALONE = names(
    "! ( ) , -H -L -P -a -and -daystart -depth -empty -executable -false -follow -ls -mount -nogroup -not -nouser -o "
    "-or -print -print0 -prune -quit -readable -true -writable -xdev"
)
_FIND_VALUED = names(
    "-amin -anewer -atime -cmin -cnewer -ctime -gid -group -ilname -iname -inum -ipath -iregex -iwholename -links "
    "-lname -maxdepth -mindepth -mmin -mtime -name -newer -newermt -path -perm -printf -regex -regextype -size -type "
    "-uid -user -wholename -xtype"
)


def _find(args: Sequence[str]) -> bool:
    rest = iter(args)
    for arg in rest:
        if arg in _FIND_VALUED:
            value = next(rest, None)
            if value is None or re.fullmatch(r"-[a-z][a-z0-9]+", value):
                return False
        elif arg.startswith("-") and arg not in _FIND_ALONE:
            return False
    return True


_CHANGES = (
    "abbrev binary check color color-moved color-words compact-summary diff-filter= dirstat exit-code find-copies "
    "find-renames full-index function-context histogram ignore-all-space ignore-blank-lines ignore-space-change "
    "minimal name-only name-status no-color no-ext-diff no-patch no-prefix no-renames no-textconv numstat patch "
    "patience quiet raw relative shortstat stat summary unified word-diff "
)
_HISTORY = _Flags(
    "0123456789bEFgimpPsuwzG:L:n:S:C::M::U::",
    _CHANGES + "abbrev-commit after= all all-match ancestry-path author= before= branches cherry-pick committer= "
    "count date= date-order decorate first-parent follow format full-history graph grep= invert-grep left-right "
    "max-count= merges no-decorate no-merges no-walk not oneline parents pretty regexp-ignore-case remotes reverse "
    "since= skip= tags topo-order until=",
)
_BRANCH = _Flags(
    "airv",
    "all color contains= ignore-case list merged no-color no-contains= no-merged points-at= remotes show-current "
    "sort= verbose",
)
_GIT = {
    "status": _Flags("bsvzu::", "branch ignored long no-renames porcelain short show-stash untracked-files verbose"),
    "log": _HISTORY,
    "show": _HISTORY,
    "rev-list": _HISTORY,
    "diff": _Flags("bpRsuwWzG:S:C::M::U::", _CHANGES + "cached merge-base no-index staged"),
    "branch": _BRANCH,
    "ls-files": _Flags(
        "cdfikmostuvzx:",
        "cached deleted directory eol error-unmatch exclude= exclude-standard full-name ignored modified others "
        "stage unmerged",
    ),
    "ls-tree": _Flags("dlrtz", "abbrev full-name full-tree long name-only"),
    "merge-base": _Flags("a", "all fork-point is-ancestor"),
    "rev-parse": _Flags(
        "q",
        "abbrev-ref absolute-git-dir git-common-dir git-dir is-bare-repository is-inside-work-tree quiet short "
        "show-cdup show-prefix show-toplevel symbolic symbolic-full-name verify",
    ),
    "blame": _Flags("bceflnpstwL:C::M::", "abbrev date= line-porcelain porcelain root show-email show-name"),
    "grep": _Flags(
        "0123456789acEFGhHiIlLnopPqrvwWzA:B:C:e:f:m:",
        "after-context= all-match and before-context= break cached color column context= count extended-regexp "
        "files-with-matches files-without-match fixed-strings full-name function-context heading ignore-case "
        "invert-match line-number max-count= max-depth= name-only no-color not only-matching or perl-regexp quiet "
        "show-function untracked word-regexp",
    ),
}
# Formats and sort keys that verify a signature run gpg.
_SIGNATURE = re.compile(r"%[-+ ]?G|signature")


def _git(args: Sequence[str]) -> bool:
    at = 0
    while at < len(args) and args[at] in ("--no-pager", "-P", "--no-optional-locks"):
        at += 1
    flags = _GIT.get(args[at]) if at < len(args) else None
    found = flags.parse(args[at + 1 :]) if flags else None
    # Some subcommands parse their arguments twice, so `--` is not trusted to disarm a flag.
    if found is None or any(operand.startswith("-") for operand in found.operands):
        return False
    if any(name in ("format", "pretty", "sort") and _SIGNATURE.search(value) for name, value in found.flags):
        return False
    if flags is _BRANCH and found.operands:
        # Without one of these, an operand names a branch to create.
        return any(name in ("list", "merged", "no-merged") for name, _ in found.flags)
    return True


_CHECKS: dict[str, Check] = {
    "date": _date,
    "diff": _DIFF.allow,
    "file": _FILE.allow,
    "find": _find,
    "git": _git,
    "printf": _printf,
    "rg": _RG.allow,
    "sed": _sed,
    "sort": _SORT.allow,
    "tree": _tree,
    "uniq": _uniq,
}
