"""The options of the commands that have few."""

from argparse import SUPPRESS
from collections.abc import Callable

from moorage.cli.args.parser import Parser


def add_options(command: str, parser: Parser, add_shared: Callable[[Parser], None]) -> None:
    add = parser.add_argument
    match command:
        case "app-server":
            _add_listener_options(parser)
        case "hub":
            _add_hub_options(parser)
        case "rules":
            _add_rules_actions(parser, add_shared)
        case "store":
            _add_store_actions(parser, add_shared)
        case "acp":
            add("action", nargs="?", choices=("login",), help="run `moorage login` instead; editors add this word")
        case "web":
            add("--no-open", action="store_true", help="only print the link")
        case "ps" | "doctor" | "nodes":
            add("--json", action="store_true", help="print JSON")
        case "login":
            add("provider", nargs="?", metavar="PROVIDER", help="such as openai; the default is the configured one")
            add("--remove", action="store_true", help="forget the stored key")
        case "trust":
            add = parser.add_mutually_exclusive_group().add_argument
            add("-y", "--yes", action="store_true", help="accept the servers without being asked")
            add("--revoke", action="store_true", help="withdraw the trust in this repository")
            add("--list", action="store_true", help="show everything that is trusted")
        case "daemon":
            add("action", choices=("start", "stop", "status", "run", "drain"), help="what to do with it")
            _add_remote_options(parser)
        case "completion":
            add("shell", choices=("bash", "zsh", "fish"), help="the shell that will read the script")
        case "help":
            add("topics", nargs="*", metavar="COMMAND", help="a command, and perhaps one of its actions")


def _add_listener_options(server: Parser) -> None:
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


def _add_remote_options(daemon: Parser) -> None:
    add = daemon.add_argument_group("remote clients", "For `run`. --listen needs a token.").add_argument
    add("--listen", metavar="HOST:PORT", help="also serve this address, such as 0.0.0.0:4500 or [::1]:4500")
    add("--token-file", metavar="PATH", help="the file that holds the token")
    add("--token-sha256", metavar="HEX", help="the SHA-256 digest of the token")
    add("--shared-secret-file", metavar="PATH", help="the file that holds the secret for signed tokens")
    add("--issuer", metavar="ISSUER", help="the issuer that a signed token must name")
    add("--audience", metavar="AUDIENCE", help="the audience that a signed token must name")
    add("--max-clock-skew-seconds", metavar="SECONDS", type=int, help="for signed tokens; 30 unless given")
    add("--tls-cert", metavar="PATH", help="the certificate and its chain, in PEM")
    add("--tls-key", metavar="PATH", help="its private key, unless that is in the same file")
    add("--tls-client-ca", metavar="PATH", help="also require a client certificate that this authority signed")
    add("--no-tls", action="store_true", default=None, help="allow plain HTTP beyond loopback, as behind a proxy")


def _add_hub_options(hub: Parser) -> None:
    hub.usage = "%(prog)s [OPTIONS] [NAME]\n       %(prog)s [OPTIONS] -- COMMAND [ARGS ...]"
    add = hub.add_argument
    add("server", nargs="?", metavar="NAME", help="one configured server; the default is all of them")
    add("--search", action="store_true", help="offer a search tool and a call tool, instead of every tool")
    add("--url", action="store_true", help="print the URL and token for HTTP instead, and keep the daemon running")
    add("--new-token", action="store_true", help="with --url: replace the token, which shuts out all who have it")
    add = hub.add_argument_group("for a command after --").add_argument
    add("--name", help="what to call it in `moorage ps` and in logs")
    add("--env", metavar="A,B", action="append", help="pass it only these variables and the standard ones")


def _add_store_actions(store: Parser, add_shared: Callable[[Parser], None]) -> None:
    text = "copy every thread of one store into another"
    copy = store.add_actions(required=True).add_parser("copy", help=text, description=text)
    copy.add_argument("source", metavar="FROM", help="a threads.db, a moorage home, a postgresql:// URL, or configured")
    copy.add_argument("target", metavar="TO", help="likewise; its file or its tables are created if need be")
    add_shared(copy)


def _add_rules_actions(rules: Parser, add_shared: Callable[[Parser], None]) -> None:
    actions = rules.add_actions(required=True)
    listing, removal = (
        actions.add_parser(name, help=text, description=text)
        for name, text in (("list", "show every rule, with its id"), ("remove", "remove rules, to be asked again"))
    )
    listing.add_argument("--json", action="store_true", help="print JSON")
    removal.add_argument(
        "rules", nargs="+", metavar="RULE", help="an id from the list, or what a rule of this project allows"
    )
    add_shared(listing)
    add_shared(removal)
