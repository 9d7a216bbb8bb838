"""`moorage acp`."""

from moorage.cli.connect.stdio import serve_stdio
from moorage.client.link import Caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace


def run(options: "Namespace") -> int:
    if options.action == "login":  # an editor logs in by adding this word to the agent's command
        from moorage.cli.commands import login

        options.provider, options.remove = None, False
        return login.run(options)
    return serve_stdio(Caller("acp", options.profile, options.overrides), options.no_daemon)
