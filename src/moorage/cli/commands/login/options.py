"""The options and help of `moorage login`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = (
        "It is for clients that start without your shell's environment, such as editors. The key is asked for, or "
        "read from stdin. For an MCP server, use `moorage mcp login`."
    )
    parser.examples = ["moorage login anthropic", "printenv OPENAI_API_KEY | moorage login openai"]
    add = parser.add_argument
    add("provider", nargs="?", metavar="PROVIDER", help="such as openai; the default is the configured one")
    add("--remove", action="store_true", help="forget the stored key")
