"""The command's entry. An editor waits for it at every window, so each part is imported only when it runs."""

import os
import sys

from moorage.cli import command_table
from moorage.cli.args.quick import parse_quickly
from moorage.domain.errors import MoorageError, explained, out_of_memory


def _fill_closed_stdio() -> None:
    """Opens /dev/null for each closed standard stream, or the next file opened would be taken for that stream."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None and os.open(os.devnull, os.O_RDWR) == fd:
            os.set_inheritable(fd, True)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r"))


def _run(arguments: list[str]) -> int:
    if arguments[:1] == ["__complete"]:  # which the scripts of `moorage completion` run
        from moorage.cli.commands.completion.command import answer

        return answer(arguments[-1])
    if (options := parse_quickly(arguments)) is None:
        from moorage.cli.args.grammar import parse

        options = parse(arguments)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    if getattr(options, "strict_config", False):
        from moorage.cli.settings import read_config

        read_config(options).refuse_unknown_keys()
    code: int = command_table.load(options.command, "command").run(options)
    return code


def main() -> None:
    """Runs the command line, and exits with its code. An expected failure becomes one line on stderr."""
    _fill_closed_stdio()
    code: int | str
    try:
        code = _run(sys.argv[1:])
        sys.stdout.flush()
    except MoorageError as error:
        from moorage.cli.ui.terminal import remark

        remark(f"moorage: {explained(error)}")
        code = 1
    except KeyboardInterrupt:
        code = 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit would complain
        code = 141 if isinstance(error, BrokenPipeError) else f"moorage: {out_of_memory(error) or error}"
    except Exception as error:
        if not (lack := out_of_memory(error)):
            raise
        code = f"moorage: {lack}"
    sys.exit(code)
