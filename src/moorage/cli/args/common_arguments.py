"""The arguments that a few commands have in common."""

from argparse import ArgumentParser

THREAD_HELP = "a thread's name, its id, or the end of its id as `moorage threads` shows it"


def add_agent_sources(parser: ArgumentParser) -> None:
    """Adds the arguments that say which other agents' files to read, and --dry-run."""
    parser.add_argument(
        "agents",
        nargs="*",
        metavar="AGENT",
        help="claude-code, claude-desktop, codex, cursor, vscode, gemini, qwen, zed or opencode; the default is all",
    )
    parser.add_argument(
        "--file", action="append", default=[], metavar="PATH", help="an agent's configuration file; may be repeated"
    )
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
