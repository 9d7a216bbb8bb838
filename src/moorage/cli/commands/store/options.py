"""The options and help of `moorage store`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = (
        "The store holds the threads. It is threads.db in moorage's home, unless config.toml names a database."
    )
    parser.examples = ["moorage store copy ~/.moorage/threads.db postgresql://moorage@db.example.com/moorage"]
    add_action = parser.add_actions(required=True)
    copy = add_action("copy", "copy every thread of one store into another")
    copy.details = (
        "Stop the source's daemons first. The source is only read, and the copy can be interrupted and run again. The "
        "word `configured` stands for the store in config.toml: that, or ~/.pgpass, keeps a password off the command "
        "line. The exit code is 1 if a thread could not be copied."
    )
    copy.examples = [
        "moorage store copy ~/.moorage/threads.db postgresql://moorage@db.example.com/moorage",
        "moorage store copy ~/.moorage/threads.db configured",
        "moorage store copy configured backup/threads.db",
    ]
    copy.add_argument("source", metavar="FROM", help="a threads.db, a moorage home, a postgresql:// URL, or configured")
    copy.add_argument("target", metavar="TO", help="likewise; its file or its tables are created if need be")
