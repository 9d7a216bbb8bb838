"""Which tool a name means, when no tool has exactly that name."""

import re
from collections.abc import Mapping

from moorage.tools.base import Arguments

_DRESSING = re.compile(r"^\W*((functions?|tools?|default_api|builtin)[.:/]+)*|<\|.*|(:\d+|\(\))\s*$", re.I | re.S)
"""What chat templates put around a name, and some servers leave on."""
_EDITORS = ("strreplaceeditor", "strreplacebasededittool", "texteditor")
"""One tool of other harnesses, whose argument `command` says whether it reads or edits."""
_ELSEWHERE = {
    "exec_command": "bash sh shell localshell terminal exec execute run runcommand runshellcommand runterminalcmd "
    "runterminalcommand runinterminal executecommand executebash containerexec",
    "apply_patch": "patch",
    "read_file": "read viewfile openfile cat",
    "edit_file": "edit replace strreplace searchreplace replaceinfile replacestringinfile createfile",
    "write_file": "write writetofile",
    "update_plan": "plan todowrite writetodos",
    "view_image": "readimage",
}
_BUILTIN_FOR = {other: name for name, others in _ELSEWHERE.items() for other in others.split()}


def plain(name: str) -> str:
    """Gives a name without the case and the punctuation in which its spellings differ."""
    return re.sub(r"[\W_]", "", name.lower())


def meant(given: str, arguments: Arguments, spellings: Mapping[str, list[str]], builtin: set[str]) -> list[str]:
    """Lists the tools that a name could mean. `spellings` has each tool's name, with the other names that it has."""
    bare = _DRESSING.sub("", given[:300])
    if bare != given and bare in spellings:
        return [bare]
    key = plain(bare)
    is_viewing = arguments.get("command") == "view"
    usual = ("read_file" if is_viewing else "edit_file") if key in _EDITORS else _BUILTIN_FOR.get(key)
    return [
        name
        for name, others in spellings.items()
        if (key and key in map(plain, (name, *others))) or (name == usual and name in builtin)
    ]
