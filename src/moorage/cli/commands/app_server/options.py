"""The options and help of `moorage app-server`."""

from argparse import SUPPRESS

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = "A program that runs `codex app-server` can run this in its place."
    parser.examples = ["moorage app-server -c model=gpt-5.5", "moorage app-server --listen ws://127.0.0.1:4500"]
    parser.add_argument(
        "--listen",
        metavar="URL",
        default="stdio://",
        help="stdio:// (the default), unix://, unix://PATH or ws://IP:PORT",
    )
    parser.add_argument("--stdio", dest="listen", action="store_const", const="stdio://", help=SUPPRESS)
    parser.add_argument("--analytics-default-enabled", action="store_true", help=SUPPRESS)
    parser.add_argument("--strict-config", action="store_true", help="fail if the configuration has an unknown key")
    add = parser.add_argument_group("tokens", "With none of these, a ws:// listener generates a token.").add_argument
    modes = ("capability-token", "signed-bearer-token")
    add("--ws-auth", metavar="MODE", choices=modes, help=" or ".join(modes))
    add("--ws-token-file", metavar="PATH", help="the file that holds the capability token")
    add("--ws-token-sha256", metavar="HEX", help="the SHA-256 digest of the capability token")
    add("--ws-shared-secret-file", metavar="PATH", help="the file that holds the secret for signed tokens")
    add("--ws-issuer", metavar="ISSUER", help="the issuer that a signed token must name")
    add("--ws-audience", metavar="AUDIENCE", help="the audience that a signed token must name")
    add("--ws-max-clock-skew-seconds", metavar="SECONDS", type=int, help="for signed tokens; 30 unless given")
