"""The command line of `moorage mcp`."""

from argparse import REMAINDER, Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

from moorage.cli.args.parser import Parser
from moorage.cli.commands.adopt.options import describe_import


def add_options(_: str, parser: Parser, add_shared: Callable[[Parser], None]) -> None:
    actions = parser.add_actions(required=True)

    def action(name: str, text: str, *, named: bool = True, json: bool = False) -> ArgumentParser:
        added = actions.add_parser(name, help=text, description=text)
        add_shared(added)
        if named:
            added.add_argument("name", metavar="NAME", help="the server, as `moorage mcp list` shows it")
        if json:
            added.add_argument("--json", action="store_true", help="print JSON")
        return added

    _describe_add(action("add", "add a server to config.toml", named=False))
    action("remove", "remove a server from config.toml")
    describe_import(action("import", "copy other agents' servers into config.toml", named=False))
    action("list", "show the configured servers", named=False, json=True)
    action("tools", "show a server's tools", json=True)
    call = action("call", "call a server's tool, read a resource or get a prompt", json=True)
    call.usage = "%(prog)s [OPTIONS] NAME (TOOL [ARGUMENTS] | --resource URI | --prompt NAME [ARGUMENTS])"
    text = "the arguments are KEY=VALUE pairs, one JSON object, or - for one on stdin"
    call.add_argument("words", nargs="*", metavar="TOOL ARGUMENTS", help=text)
    instead = call.add_mutually_exclusive_group()
    instead.add_argument("--resource", metavar="URI", help="read this resource instead")
    instead.add_argument("--prompt", metavar="NAME", help="get this prompt instead")
    logs = action("logs", "show a server's log")
    logs.add_argument("-f", "--follow", action="store_true", help="go on showing what is added")
    logs.add_argument("-n", "--lines", type=_count, default=100, metavar="N", help="how many lines; the default is 100")
    action("restart", "restart a server, once its calls under way have finished")
    login = action("login", "log in to an HTTP server with OAuth")
    login.add_argument("--scopes", metavar="A,B", help="what to ask for, in place of the entry's scopes")
    login.add_argument("--no-browser", action="store_true", help="only print the address to open")
    login.add_argument(
        "--editor", action="store_true", help="an editor's server, even if one of that name is configured"
    )
    action("logout", "forget the login to an HTTP server")


def _describe_add(add: ArgumentParser) -> None:
    add.allow_abbrev = False  # or a word of the server's own command line could be taken for one
    add.usage = "%(prog)s [OPTIONS] NAME (--url URL | [--] COMMAND [ARGS...])"
    add.set_defaults(name=None)
    text = "what to call it, and the command that starts it; moorage's options stand before COMMAND"
    add.add_argument("words", nargs=REMAINDER, action=_NameThenCommand, metavar="NAME COMMAND", help=text)
    add.add_argument(
        "-t", "--transport", choices=("stdio", "http", "sse"), help="how to reach it; found by itself if left out"
    )
    add.add_argument("--scope", choices=("user",), help="where it is stored; there is only user")
    add.add_argument("--environment", metavar="NAME", help="run it in, or reach it from, this entry of [environments]")
    add.add_argument("--force", action="store_true", help="replace a server of that name")
    stdio = add.add_argument_group("for a command")
    stdio.add_argument(
        "-e", "--env", action="append", metavar="KEY=VALUE", help="set a variable; KEY alone passes on the client's"
    )
    stdio.add_argument("--cwd", metavar="DIR", help="where it runs; the default is each thread's workspace")
    http = add.add_argument_group("for an HTTP server")
    http.add_argument("--url", metavar="URL", help="its address")
    http.add_argument("--bearer-token-env-var", metavar="VARIABLE", help="the variable that holds its token")
    http.add_argument("-H", "--header", action="append", metavar="'NAME: VALUE'", help="send a header")
    http.add_argument("--env-header", action="append", metavar="NAME=VARIABLE", help="send a variable as a header")
    http.add_argument("--oauth-client-id", "--client-id", metavar="ID", help="a client that is already registered")
    http.add_argument("--oauth-resource", metavar="URI", help="the resource to ask a token for")
    http.add_argument("--callback-port", type=_count, metavar="PORT", help="where a login's redirect arrives")
    http.add_argument("--scopes", metavar="A,B", help="what a login asks for")


class _NameThenCommand(Action):
    """Options may stand on either side of the name. From the command on, every word is the server's."""

    def __call__(self, parser: ArgumentParser, options: Namespace, words: Any, _: str | None = None) -> None:
        is_literal = words[:1] == ["--"]
        words = words[1:] if is_literal else words
        if options.name is None:
            if not words:
                parser.error("give the server's NAME, and then --url URL or its COMMAND")
            options.name = words[0]
        elif words and words[0].lower().startswith(("http://", "https://")) and not options.url:
            options.url = words[0]
        else:
            options.words = words
            return
        if is_literal:
            options.words = words[1:]
        elif unknown := parser.parse_known_args(words[1:], options)[1]:
            parser.error(f"unrecognized option: {unknown[0].partition('=')[0]}")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError("must be a whole number, zero or more")
    return int(text)
