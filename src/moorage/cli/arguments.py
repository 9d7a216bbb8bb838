"""The command line's grammar."""

import json
import os
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module

from moorage import __version__

_SANDBOXES = ("read-only", "workspace-write", "danger-full-access")


class _Shared:
    """Options that may stand before or after the subcommand, gathered in the order given."""

    def __init__(self) -> None:
        self.overrides: list[str] = []

    def add_to(self, parser: ArgumentParser) -> None:
        group = parser.add_argument_group("configuration")
        for flags, metavar, template, text in (
            (("-c", "--config"), "KEY=VALUE", "", "override a key of config.toml; the value is TOML, or else text"),
            (("-m", "--model"), "MODEL", "model={quoted}", "the model to use"),
            (("-s", "--sandbox"), "MODE", "sandbox_mode={quoted}", f"one of: {', '.join(_SANDBOXES)}"),
            (("-a", "--ask-for-approval"), "POLICY", "approval_policy={quoted}", "untrusted, on-request or never"),
            (("--enable",), "FEATURE", "features.{plain}=true", "the same as -c features.FEATURE=true"),
            (("--disable",), "FEATURE", "features.{plain}=false", "the same as -c features.FEATURE=false"),
        ):
            action = _override_action(self.overrides, template)
            choices = _SANDBOXES if metavar == "MODE" else None
            group.add_argument(*flags, metavar=metavar, action=action, choices=choices, default=SUPPRESS, help=text)
        group.add_argument("-p", "--profile", metavar="NAME", default=SUPPRESS, help="a profile of config.toml")
        group.add_argument("-C", "--cd", metavar="DIR", default=SUPPRESS, help="work in this directory")
        group.add_argument(
            "--no-daemon", action="store_true", default=SUPPRESS, help="run everything in this one process"
        )


def _override_action(overrides: list[str], template: str) -> type[Action]:
    class Override(Action):
        def __call__(self, parser: ArgumentParser, _: Namespace, value: object, __: str | None = None) -> None:
            if not template and not ("=" in str(value) and str(value).partition("=")[0].strip()):
                parser.error("-c takes KEY=VALUE, such as -c model=gpt-5.5")
            overrides.append((template or "{plain}").format(plain=value, quoted=json.dumps(value)))

    return Override


def _add_listener_options(server: ArgumentParser) -> None:
    server.add_argument(
        "--listen",
        metavar="URL",
        default="stdio://",
        help="stdio:// (the default), unix://, unix://PATH or ws://IP:PORT",
    )
    server.add_argument("--stdio", dest="listen", action="store_const", const="stdio://", help=SUPPRESS)
    server.add_argument("--analytics-default-enabled", action="store_true", help=SUPPRESS)
    server.add_argument("--strict-config", action="store_true", help="fail if the configuration has an unknown key")
    add = server.add_argument_group("tokens", "With none of these, a ws:// listener generates a token.").add_argument
    modes = ("capability-token", "signed-bearer-token")
    add("--ws-auth", metavar="MODE", choices=modes, help=" or ".join(modes))
    add("--ws-token-file", metavar="PATH", help="the file that holds the capability token")
    add("--ws-token-sha256", metavar="HEX", help="the SHA-256 digest of the capability token")
    add("--ws-shared-secret-file", metavar="PATH", help="the file that holds the secret for signed tokens")
    add("--ws-issuer", metavar="ISSUER", help="the issuer that a signed token must name")
    add("--ws-audience", metavar="AUDIENCE", help="the audience that a signed token must name")
    add("--ws-max-clock-skew-seconds", metavar="SECONDS", type=int, help="for signed tokens; 30 unless given")


def parse(arguments: Sequence[str]) -> Namespace:
    shared, wrapped = _Shared(), None
    own = arguments[: arguments.index("--")] if "--" in arguments else ()
    if "hub" in own and not {"mcp", "exec", "chat", "threads"} & {*own[: own.index("hub")]}:
        arguments, wrapped = own, [*arguments[len(own) + 1 :]]  # which may hold any word, another -- too
    parser = ArgumentParser(
        prog="moorage",
        description="Runs coding-agent threads for every client, on one shared pool of MCP servers.",
        epilog="Its home is $MOORAGE_HOME, else ~/.moorage. The settings are in config.toml there.",
    )
    parser.add_argument("-V", "--version", action="version", version=f"moorage {__version__}")
    shared.add_to(parser)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, text: str) -> ArgumentParser:
        added = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        if name in arguments:
            shared.add_to(added)
        return added

    for name, text in (
        ("chat", "talk to the agent in this terminal; this is the default"),
        ("attach", "join a thread in this terminal, whichever client began it"),
        ("threads", "list, search, show, export and delete threads"),
    ):
        added = command(name, text)
        if name in arguments:
            import_module("moorage.cli.chat_options").add_options(name, added, shared.add_to)
    turn = command("exec", "run one turn, and stream its answer to stdout")
    if "exec" in arguments:  # every other command would start the slower for them
        exec_options = import_module("moorage.cli.exec_options")
        exec_options.add_options(turn)
        if "mcp" not in arguments[: arguments.index("exec")]:  # or these are the words of a server's command
            arguments = exec_options.with_a_flag_for_each_image(arguments)
    server = command("app-server", "serve Codex's app-server protocol on stdio, a unix socket or a port")
    if "app-server" in arguments:
        _add_listener_options(server)
    command("mcp-server", "serve the agent as the MCP tools codex and codex-reply, on stdio")
    command("acp", "serve the agent to an editor over the Agent Client Protocol, on stdio").add_argument(
        "action", nargs="?", choices=("login",), help="run `moorage login` instead; editors add this by themselves"
    )
    add = command("hub", "offer the pool's MCP servers to another agent, on stdio").add_argument
    add(
        "server",
        nargs="?",
        metavar="NAME | -- COMMAND ARGS...",
        help="one server; the default is all that are configured",
    )
    add("--name", help="what to call the wrapped command")
    add("--env", metavar="A,B", action="append", help="pass it only these variables and the standard ones")
    add("--search", action="store_true", help="offer a search tool and a call tool, instead of every tool")
    add("--url", action="store_true", help="print the URL and token for HTTP instead, and keep the daemon running")
    add("--new-token", action="store_true", help="with --url: replace the token, which shuts out all who have it")
    command("web", "open the page that shows every thread and the pool").add_argument(
        "--no-open", action="store_true", help="only print the link"
    )
    command("ps", "show what is running, and why").add_argument("--json", action="store_true", help="print JSON")
    login = command("login", "store a provider's API key, for clients that start without your shell's environment")
    login.add_argument("provider", nargs="?", metavar="PROVIDER", help="the default is the configured one")
    login.add_argument("--remove", action="store_true", help="forget the stored key")
    rules = command("rules", 'show or remove what "always allow" has stored')
    actions = rules.add_subparsers(dest="action", metavar="ACTION", required=True)
    actions.add_parser("list", help="show every rule").add_argument("--json", action="store_true", help="print JSON")
    actions.add_parser("remove", help="remove rules").add_argument(
        "rules", nargs="+", metavar="RULE", help="an id from the list, or what a rule of this project allows"
    )
    servers = command("mcp", "add, inspect, call and log in to MCP servers")
    if "mcp" in arguments:
        import_module("moorage.cli.mcp_options").add_actions(servers, shared.add_to)
    adopt = command("adopt", "send other agents' MCP servers through the hub, so that they share the pool")
    if "adopt" in arguments:
        import_module("moorage.cli.adopt_options").describe_adopt(adopt)
    trust = command(
        "trust", "review this repository's own MCP servers, and let them run"
    ).add_mutually_exclusive_group()
    trust.add_argument("-y", "--yes", action="store_true", help="accept them without being asked")
    trust.add_argument("--revoke", action="store_true", help="withdraw the trust in this repository")
    trust.add_argument("--list", action="store_true", help="show everything that is trusted")
    doctor = command("doctor", "check the configuration, the model, the sandbox and each server")
    doctor.add_argument("--json", action="store_true", help="print JSON")
    command("daemon", "control the daemon, which otherwise starts on demand and exits when idle").add_argument(
        "action",
        choices=("start", "stop", "status", "run"),
        help="start keeps it up when idle; run stays in the foreground; status exits with 3 if there is none",
    )

    options, rest = parser.parse_known_args(arguments, Namespace(profile=None, cd=None, no_daemon=False))
    is_call = options.command == "mcp" and options.action == "call"
    if rest and (
        not (is_call or options.command in ("exec", "chat"))
        or any(word.startswith("-") and " " not in word for word in rest)
    ):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # words that follow an option
        (options.words if is_call else options.prompt).extend(rest)
    options.overrides, options.wrapped = shared.overrides, wrapped
    if options.command is None and os.isatty(0) and os.isatty(1):
        options.command, options.prompt = "chat", []
    if options.command is None:
        parser.print_help()
        parser.exit(2)
    if options.cd:
        if "MOORAGE_HOME" in os.environ:
            from moorage.home import find_home

            os.environ["MOORAGE_HOME"] = find_home()  # a relative one is meant from where the command was typed
        try:
            os.chdir(options.cd)
        except OSError as error:
            parser.error(f"cannot work in {options.cd}: {error.strerror}")
    return options
