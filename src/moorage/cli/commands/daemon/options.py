"""The options and help of `moorage daemon`."""

from moorage.cli.args.parser import Parser

_DETAILS = """You rarely need this: the first client starts the daemon, and it exits when it has been idle.

  start   start it if need be, and keep it up when idle
  stop    interrupt its turns, and end it and its servers
  status  exit with 0 if it is running, else with 3
  run     run it in the foreground, for a service manager or remote clients
  drain   on Postgres: hand each thread to another node when its turn ends"""


def add_options(parser: Parser) -> None:
    parser.details = _DETAILS
    parser.add_argument("action", choices=("start", "stop", "status", "run", "drain"), help="what to do with it")
    add = parser.add_argument_group("remote clients", "For `run`. --listen needs a token.").add_argument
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
