"""The options and help of `moorage mcp`."""

from argparse import REMAINDER, SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from moorage.cli.args.common_arguments import add_agent_sources
from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = "All threads share one pool of servers, and each starts when it is first needed."
    parser.examples = ["moorage mcp add time -- uvx mcp-server-time", "moorage mcp tools time"]
    add_action = parser.add_actions(required=True)

    def action(name: str, summary: str, *, named: bool = True, json: bool = False) -> Parser:
        added = add_action(name, summary)
        if named:
            added.add_argument("name", metavar="NAME", help="the server, as `moorage mcp list` shows it")
        if json:
            added.add_argument("--json", action="store_true", help="print JSON")
        return added

    _describe_add(action("add", "add a server to config.toml", named=False))
    action("remove", "remove a server from config.toml")
    _describe_import(action("import", "copy other agents' servers into config.toml", named=False))
    listing = action("list", "show the configured servers", named=False, json=True)
    listing.details = "It starts nothing. `moorage ps` shows which are running."
    tools = action("tools", "show a server's tools", json=True)
    tools.details = "Its resources and prompts are shown too. The server is started if need be."
    _describe_call(action("call", "call a server's tool, read a resource or get a prompt", json=True))
    _describe_logs(action("logs", "show a server's log"))
    action("restart", "restart a server, once its calls under way have finished")
    _describe_login(action("login", "log in to an HTTP server with OAuth"))
    action("logout", "forget the login to an HTTP server")


def _describe_import(importing: Parser) -> None:
    importing.details = (
        "The other agents' files are only read. What an agent forbids stays forbidden in the copy. `moorage adopt` "
        "makes those agents use the pool."
    )
    importing.examples = ["moorage mcp import --dry-run", "moorage mcp import claude-code cursor"]
    add_agent_sources(importing)
    importing.add_argument("--force", action="store_true", help="replace servers of the same names")
    importing.add_argument("-y", "--yes", action="store_true", help=SUPPRESS)  # it never asks, unlike `adopt`


def _describe_call(call: Parser) -> None:
    call.details = (
        "Each KEY=VALUE gets the type that the tool's schema gives it. No approval is asked for. The exit code is 1 "
        "if the tool reports an error."
    )
    call.examples = [
        "moorage mcp call git git_log repo_path=. max_count=3",
        """moorage mcp call git git_log '{"repo_path": "."}'""",
        "moorage mcp call docs --resource docs://index",
    ]
    call.open_ended = "words"
    call.usage = "%(prog)s [OPTIONS] NAME (TOOL [ARGUMENTS] | --resource URI | --prompt NAME [ARGUMENTS])"
    text = "the arguments are KEY=VALUE pairs, one JSON object, or - for one on stdin"
    call.add_argument("words", nargs="*", metavar="TOOL ARGUMENTS", help=text)
    instead = call.add_mutually_exclusive_group()
    instead.add_argument("--resource", metavar="URI", help="read this resource instead")
    instead.add_argument("--prompt", metavar="NAME", help="get this prompt instead")


def _describe_logs(logs: Parser) -> None:
    logs.examples = ["moorage mcp logs git -f -n 20"]
    logs.add_argument("-f", "--follow", action="store_true", help="go on showing what is added")
    logs.add_argument("-n", "--lines", type=_count, default=100, metavar="N", help="how many lines; the default is 100")


def _describe_login(login: Parser) -> None:
    login.details = "It opens a browser, and stores the tokens in the keyring or in a private file."
    login.examples = ["moorage mcp login docs", "moorage mcp login docs --no-browser --scopes read,write"]
    login.add_argument("--scopes", metavar="A,B", help="what to ask for, in place of the entry's scopes")
    login.add_argument("--no-browser", action="store_true", help="only print the address to open")
    login.add_argument(
        "--editor", action="store_true", help="an editor's server, even if one of that name is configured"
    )


def _describe_add(add: Parser) -> None:
    add.details = "A server is a command that speaks MCP on stdio, or a URL. The file keeps its comments and layout."
    add.examples = [
        "moorage mcp add time -- uvx mcp-server-time",
        "moorage mcp add tickets -e TICKETS_TOKEN -- tickets-mcp --read-only",
        "moorage mcp add docs --url https://docs.example.com/mcp",
    ]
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
