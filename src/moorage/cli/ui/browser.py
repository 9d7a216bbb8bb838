"""Opening the user's browser. Not by the webbrowser module, whose last resort takes over the terminal."""

import os
import shlex
import subprocess
import sys
from contextlib import suppress


def browsers() -> list[str]:
    """Returns the commands that may open a browser here, the best first."""
    commands = [each for each in os.environ.get("BROWSER", "").split(os.pathsep) if each.strip()]
    if sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ:
        commands.append("open")
    if os.environ.get("WSL_DISTRO_NAME"):
        commands.append("wslview")
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        commands.append("xdg-open")
    return commands


def open_browser(url: str) -> bool:
    """Starts a browser on the URL without waiting for it, and says whether one could be started."""
    for command in browsers():
        with suppress(OSError, ValueError):
            words = [command] if os.path.isfile(command) else shlex.split(command)
            argv = [word.replace("%s", url) for word in words] if "%s" in command else [*words, url]
            null = subprocess.DEVNULL
            subprocess.Popen(argv, stdin=null, stdout=null, stderr=null, start_new_session=True)
            return True
    return False
