"""`moorage acp`."""

from argparse import Namespace

from moorage.cli.stdio import serve_stdio
from moorage.client.link import Caller


def run(options: Namespace) -> int:
    if options.action == "login":  # an editor logs in by adding this word to the agent's command
        from moorage.cli import login

        return login.run(Namespace(**vars(options), provider=None, remove=False))
    return serve_stdio(Caller("acp", options.profile, options.overrides), options.no_daemon)
