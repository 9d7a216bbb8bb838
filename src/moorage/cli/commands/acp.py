"""`moorage acp`: serving the agent to an editor over the Agent Client Protocol."""

from moorage.cli.connect.stdio import serve_stdio
from moorage.client.link import DaemonCaller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from moorage.cli.args.parser import Parser


def add_options(parser: "Parser") -> None:
    parser.details = "Set `moorage acp` as the agent's command in Zed, JetBrains or Neovim."
    parser.add_argument(
        "action", nargs="?", choices=("login",), help="run `moorage login` instead; editors add this word"
    )


def run(options: "Namespace") -> int:
    if options.action == "login":  # an editor logs in by adding this word to the agent's command
        from moorage.cli.commands.login import command as login

        options.provider, options.remove = None, False
        return login.run(options)
    return serve_stdio(DaemonCaller("acp", options.profile, options.overrides), options.no_daemon)
