"""Recognising a shell command that is really a patch."""

import re

from msgspec import Struct

from moorage.tools.patch.operations import PatchError, clip

_NAMES = ("apply_patch", "applypatch")
_KEYWORDS = ("{", "!", "if", "then", "else", "do", "time", "command", "exec", "env", "sudo")
_PART = r"""[^ \t\n'"\\;&|<>()]+|\\.|'[^']*'|"[^"\\]*(?:\\.[^"\\]*)*\""""
_PARTS = re.compile(_PART, re.S)
_TOKEN = re.compile(
    rf"(?P<space>[ \t]+|\\\n|#[^\n]*)|(?P<operator><<<|<<-|<<|&&|[\n;&|<>()])|(?P<word>(?:{_PART})+)", re.S
)
_FILLED = re.compile(r"\S")
_ALONE = (
    "Send apply_patch as a command of its own, with at most `cd DIR &&` before it and nothing after its heredoc. "
    "Nothing was run."
)


class _Command(Struct):
    words: list[str] = []
    heredocs: list[str] = []
    redirected: bool = False
    ended_by: str = "\n"


def from_shell(command: str) -> tuple[str | None, str] | None:
    """The directory, if any, and the patch of `[cd DIR &&] apply_patch <<EOF`; None for any other command."""
    if not any(name in command for name in _NAMES):
        return None
    if command.partition("\n")[0].endswith("\r"):
        command = command.replace("\r\n", "\n")
    commands = _commands(command)
    calls = [each for each in commands if _name(each) in _NAMES]
    if not calls or not ("*** Begin Patch" in command or any(call.heredocs for call in calls)):
        return None
    *before, call = commands
    directory = _directory(before.pop()) if len(before) == 1 and before[0].words[:1] == ["cd"] else None
    if before or call is not calls[0] or call.redirected or call.ended_by not in "\n;" or call.words[0] not in _NAMES:
        raise PatchError(f"The patch is mixed with other commands or redirections. {_ALONE}")
    arguments = call.words[1:]
    if len(call.heredocs) == 1 and arguments in ([], ["-"]):
        return directory, call.heredocs[0]
    if not call.heredocs and len(arguments) == 1 and arguments[0][0] in "'\"" and arguments[0][1] not in "$`":
        return directory, _unquoted(arguments[0])
    raise PatchError(f"apply_patch takes one heredoc, as in `apply_patch <<'EOF'`, or one quoted patch. {_ALONE}")


def _name(command: _Command) -> str | None:
    return next((word for word in command.words if word not in _KEYWORDS and not re.match(r"\w+=", word)), None)


def _directory(cd: _Command) -> str:
    words = cd.words[2:] if cd.words[1:2] == ["--"] else cd.words[1:]
    if len(words) != 1 or words[0].startswith("-") or cd.ended_by != "&&" or cd.redirected or cd.heredocs:
        raise PatchError(f"The patch follows a `cd` that is not of the form `cd DIR &&`. {_ALONE}")
    if words[0].startswith("~") or "\0" in words[0] or any(map(_expands, _PARTS.findall(words[0]))):
        raise PatchError(f"The directory {clip(words[0])!r} needs a shell to expand it. Write it in full. {_ALONE}")
    return _unquoted(words[0])


def _expands(part: str) -> bool:
    if part[0] == '"':
        return bool(re.search("[$`]", re.sub(r"\\.", "", part)))
    return part[0] not in "'\\" and bool(re.search(r"[$`*?\[{]", part))


def _unquoted(word: str) -> str:
    def plain(found: re.Match[str]) -> str:
        part = found[0]
        if part[0] == '"':
            return re.sub(r'\\([$`"\\])|\\\n', r"\1", part[1:-1])
        if part[0] == "\\":
            return part[1].strip("\n")
        return part[1:-1] if part[0] == "'" else part

    return _PARTS.sub(plain, word)


def _commands(text: str) -> list[_Command]:
    """The simple commands, read far enough to tell a call from a mention in quotes or in another heredoc."""
    commands: list[_Command] = []
    current: _Command | None = None
    waiting: list[tuple[_Command, str, bool]] = []
    previous = ""
    position = 0
    while token := _TOKEN.match(text, position):
        position = token.end()
        if token.lastgroup == "space":
            continue
        if token.lastgroup == "operator" and token[0][0] not in "<>":
            if current:
                current.ended_by = token[0]
            current = None
            if token[0] == "\n":
                for owner, delimiter, untab in waiting:
                    body, position = _heredoc(text, position, delimiter, untab)
                    owner.heredocs.append(body)
                waiting = []
        else:
            if current is None:
                commands.append(current := _Command())
            if token.lastgroup == "operator":
                current.redirected |= token[0] not in ("<<", "<<-")
            elif previous in ("<<", "<<-"):
                waiting.append((current, _unquoted(token[0]), previous == "<<-"))
            else:
                current.words.append(token[0])
        previous = token[0]
    if position < len(text):
        # An open quote: what is left counts as one more command, so that it is never dropped in silence.
        commands.append(_Command([text[position:]]))
    return commands


def _heredoc(text: str, position: int, delimiter: str, untab: bool) -> tuple[str, int]:
    lines = []
    while position < len(text):
        end = text.find("\n", position)
        end = len(text) if end < 0 else end
        line = text[position:end].lstrip("\t" if untab else "")
        position = end + 1
        if line.rstrip() == delimiter or (line.strip() == delimiter and not _FILLED.search(text, end)):
            break
        lines.append(line + "\n")
    return "".join(lines), position
