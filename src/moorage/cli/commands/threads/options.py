"""The options and help of `moorage threads`."""

from argparse import SUPPRESS, ArgumentTypeError

from moorage.cli.args.amounts import duration_ms, size_bytes
from moorage.cli.args.common_arguments import THREAD_HELP
from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = "A thread is one conversation with the agent. Those of every client are here."
    parser.examples = ["moorage threads --here", "moorage threads search flaky test", "moorage threads show 3f9c2a71"]
    _add_filters(parser)
    parser.set_defaults(here=False, archived=False, limit=30, json=False)
    add_action = parser.add_actions(required=False)
    _add_filters(add_action("list", "list threads, the latest first; this is the default"))

    search = add_action("search", "find the threads, archived ones too, that have all these words")
    search.examples = ["moorage threads search --here flaky test"]
    search.add_argument("words", nargs="+", metavar="WORD", help="what to look for, in any order and any case")
    _add_filters(search)

    show = add_action("show", "print a thread as chat shows it")
    export = add_action("export", "write a whole thread as Markdown")
    export.examples = ["moorage threads export 3f9c2a71 -o thread.md"]
    for action in (show, export):
        action.add_argument("thread", metavar="ID", help=THREAD_HELP)
        action.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON instead")
    export.add_argument("-o", "--output", metavar="FILE", help="write to this new file, and not to stdout")

    land = add_action("land", "bring the work in a thread's worktree into the main checkout's branch")
    land.details = (
        "It takes committed and uncommitted work, shows what it will do, and asks first. If the work conflicts, or "
        "would overwrite uncommitted changes, nothing is changed."
    )
    land.examples = ["moorage threads land 3f9c2a71", "moorage threads land 3f9c2a71 --resolve"]
    land.add_argument("thread", metavar="ID", help=THREAD_HELP)
    land.add_argument("-y", "--yes", action="store_true", help="land without being asked")
    either = land.add_mutually_exclusive_group().add_argument
    either("--resolve", action="store_true", help="if it conflicts, have the thread resolve that, and try again")
    either("--dry-run", action="store_true", help="only show what would land")
    land.add_argument("--json", action="store_true", default=SUPPRESS, help="print the outcome as JSON")

    diff = add_action("diff", "show what a thread has changed in files, and nobody else's changes")
    diff.details = "In a pipe or a file it is a patch that `git apply` takes."
    diff.examples = ["moorage threads diff 3f9c2a71", "moorage threads diff 3f9c2a71 --turn 2 > second.patch"]
    undo = add_action("undo", "take back a thread's changes to files, and leave everyone else's")
    undo.details = (
        "It shows what it will do, and asks first. On a conflict it changes nothing. "
        "An uncertain change is undone only if you name its file."
    )
    undo.examples = ["moorage threads undo 3f9c2a71 --turn 3", "moorage threads undo 3f9c2a71 --redo"]
    for action, which in ((diff, "only this turn's changes"), (undo, "only the changes from this turn on")):
        action.add_argument("thread", metavar="ID", help=THREAD_HELP)
        action.open_ended = "paths"
        action.add_argument("paths", nargs="*", metavar="PATH", help="only these files, as the diff names them")
        action.add_argument("--turn", metavar="N", type=_turn, help=f"{which}; the first turn is 1")
        action.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")
    add = undo.add_argument
    add("--redo", action="store_true", help="take back the last undo")
    add("--rewind", action="store_true", help="take the conversation back too; without --turn, by one turn")
    add("--dry-run", action="store_true", help="only show what would be done")
    add("-y", "--yes", action="store_true", help="undo without being asked")

    bring = add_action("import", "make threads of the conversations of Codex and Claude Code")
    bring.details = "It only reads their files. Run it again to bring over what is new."
    bring.examples = ["moorage threads import", "moorage threads import --from claude-code"]
    bring.add_argument("threads", nargs="*", metavar="ID", help="only these, even if they were deleted here")
    bring.add_argument("--from", dest="agent", choices=("codex", "claude-code"), help="only this agent's")
    bring.add_argument("--json", action="store_true", default=SUPPRESS, help="print what became of each, as JSON")

    archive = add_action("archive", "put threads away, and interrupt their turns")
    unarchive = add_action("unarchive", "bring archived threads back")
    delete = add_action("delete", "delete threads for good")
    delete.details = "It asks first. To put a thread away and keep it, archive it."
    for action in (archive, unarchive, delete):
        action.add_argument("threads", nargs="+", metavar="ID", help=THREAD_HELP)
    delete.add_argument("-y", "--yes", action="store_true", help="delete without being asked")

    prune = add_action("prune", "delete old threads, and give their room back to the disk")
    prune.details = (
        "It lists the threads and asks first. Archived and empty threads count too, and one that is loaded or has work "
        "to do always stays. With both limits, it deletes only threads of that age, and only as many as it must."
    )
    prune.examples = ["moorage threads prune --older-than 30d", "moorage threads prune --max-size 2G --dry-run"]
    add = prune.add_argument
    add("--older-than", metavar="AGE", type=duration_ms, help="those unused for this long, such as 12h, 30d or 6mo")
    add("--max-size", metavar="SIZE", type=size_bytes, help="the oldest, until the rest fit in such as 500M or 2G")
    add(
        "--worktrees", action="store_true", help="instead, remove the worktrees that no thread uses; their work is kept"
    )
    add("--dry-run", action="store_true", help="only show what would be deleted")
    add("-y", "--yes", action="store_true", help="delete without being asked")
    add("--json", action="store_true", default=SUPPRESS, help="print JSON")


def _add_filters(parser: Parser) -> None:
    # These have no defaults, since an action's would replace what was given before the action.
    add = parser.add_argument_group("which threads", argument_default=SUPPRESS).add_argument
    add("--here", action="store_true", help="only those of this directory")
    add("--archived", action="store_true", help="only the archived ones")
    add("-n", "--limit", metavar="N", type=_count, help="at most this many: 30 unless given, and 0 for all")
    add("--json", action="store_true", help="print JSON")


def _turn(text: str) -> int:
    if not text.isdecimal() or not 0 < len(text.lstrip("0")) < 10:
        raise ArgumentTypeError("takes the number of a turn, of which the first is 1")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError("takes a whole number, or 0 for all")
    return int(text)
