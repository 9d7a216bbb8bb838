"""`moorage web`: a one-time link to the page."""

import html
import os
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from moorage.cli.settings import read_config
from moorage.cli.ui.browser import browsers, open_browser
from moorage.cli.ui.terminal import remark
from moorage.client import link
from moorage.domain.errors import DaemonError, InvalidInputError
from moorage.home import find_home

_FORWARDER = "web-link.html"


def run(options: Namespace) -> int:
    if options.no_daemon:
        raise InvalidInputError("The page is served by the daemon. Run `moorage web` without --no-daemon.")
    read_config(options)  # a mistake in it is better told here than at the page's first thread
    url = _ask_for_link(options)
    print(url, flush=True)
    is_opened = not options.no_open and bool(browsers()) and _open_privately(url)
    advice = "If no page opens, paste it into a browser" if is_opened else "Open it in a browser on this machine"
    remark(f"This link works once, within five minutes. {advice}.")
    return 0


def _ask_for_link(options: Namespace) -> str:
    with closing(link.connect(find_home(), link.DaemonCaller("web", options.profile, options.overrides))) as sock:
        word, url = link.ask(sock, b"link")
    if word != "#link":
        raise DaemonError("The daemon stopped before it gave a link. Try again.")
    return url


def _open_privately(url: str) -> bool:
    """Opens the link through a private file that forwards to it, as other users can read a browser's arguments."""
    path = Path(find_home(), _FORWARDER)
    try:
        path.unlink(missing_ok=True)
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(url)}">\n')
    except OSError as error:
        remark(f"warning: Cannot write {path}: {error.strerror}.")
        return False
    return open_browser(path.as_uri())
