"""The variables that keep a command from waiting for a person."""

import os
from collections.abc import Collection, Mapping

from moorage.tools.command.git import with_settings

_IN_TIME = os.path.join(os.path.dirname(__file__), "askpass")
"""The scripts that run a program for passwords under a deadline."""
_PAGERS = ("PAGER", "AWS_PAGER", "GH_PAGER", "GIT_PAGER", "MANPAGER")
_SETTINGS = {
    **dict.fromkeys(_PAGERS, "cat"),  # a pager can also run commands
    "EDITOR": "false",
    "VISUAL": "false",
    # Git proposes a text, which a merge or a rebase can go on with. It refuses an empty one by itself.
    "GIT_EDITOR": "echo >&2 'moorage: no editor opens here. Use -m, or set GIT_EDITOR for this command. Unchanged:'",
    "GIT_ASKPASS": f"{_IN_TIME}/git",  # which stands in for core.askPass too
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "NO_COLOR": "1",
}
# Each names a program that opens a window, or the user's own terminal.
_FOR_A_PERSON = ("EDITOR", "PAGER", "ASKPASS", "GPG_TTY")
# As a setting and not a variable, so that a command's own choice wins, however it makes that.
_SEQUENCE_EDITOR = {"sequence.editor": r'sh -c "$GIT_EDITOR \"\$@\"" editor'}


def unattended(env: Mapping[str, str], chosen: Collection[str]) -> dict[str, str]:
    """Gives `env` with no editor, pager or password dialog, except those that the user has `chosen` for commands."""
    kept = {name: value for name, value in env.items() if not name.endswith(_FOR_A_PERSON)}
    kept |= _SETTINGS | _for_passwords(env) | {name: env[name] for name in chosen if name in env}
    return with_settings(kept, _SEQUENCE_EDITOR)


def _for_passwords(env: Mapping[str, str]) -> dict[str, str]:
    """A script that supplies a password looks like a dialog, and differs only in answering at once."""
    is_forced = env.get("SSH_ASKPASS_REQUIRE") == "force"  # a desktop sets SSH_ASKPASS without this
    found = {"SSH_ASKPASS_REQUIRE": "force"} if is_forced and "SSH_ASKPASS" in env else {}
    for asker in ("git", "sudo", *["ssh"] * is_forced):
        if (name := f"{asker.upper()}_ASKPASS") in env:
            found[name] = f"{_IN_TIME}/{asker}"
            if not env[name].endswith(f"/command/askpass/{asker}"):  # a command of moorage's has started this client
                found[f"MOORAGE_{name}_PROGRAM"] = env[name]
    return found
