"""The process that evaluates one `.rules` file: its text on stdin, and its rules or its fault on stdout.

A repository's file is a stranger's program. Starlark keeps it from files and the network, but it can still loop for
hours or fill the memory, and only a process can be stopped in the middle of that.
"""

import re
import resource
import sys
from contextlib import suppress

import msgspec

from moorage.config.rule_files.declarations import Declarations
from moorage.domain.command_rules import CommandRules

CPU_SECONDS = 2
MEMORY_BYTES = 512 << 20
_MOST_ANSWER_BYTES = 4 << 20


def main() -> None:
    limits = {resource.RLIMIT_CPU: CPU_SECONDS, resource.RLIMIT_DATA: MEMORY_BYTES, resource.RLIMIT_CORE: 0}
    for kind, most in limits.items():
        with suppress(ValueError, OSError):  # a lower limit is already there, or macOS does not take this one
            resource.setrlimit(kind, (most, most))
    answer = msgspec.json.encode(evaluate(*msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, str])))
    sys.stdout.buffer.write(answer if len(answer) <= _MOST_ANSWER_BYTES else b'"its rules take more than 4 MiB"')


def evaluate(file: str, text: str) -> CommandRules | str:
    """Gives the rules that a file's text declares, or else says what is wrong with it."""
    import starlark  # the daemon imports this module only for its limits

    declared, module, dialect = Declarations(file), starlark.Module(), starlark.Dialect.extended()
    dialect.enable_f_strings = True
    for function in (declared.prefix_rule, declared.host_executable, declared.network_rule):
        module.add_callable(function.__name__, function)
    try:
        starlark.eval(module, starlark.parse("rules", text, dialect), starlark.Globals.standard())
        return declared.finish()
    except (starlark.StarlarkError, ValueError) as error:
        return _in_short(str(error))


def _in_short(report: str) -> str:
    """Gives the line's number and the cause. The report also quotes the line, which may hold a secret."""
    cause = re.search(r"^error: (?:\w+Error: )?(?:Declarations\.)?(.*)", report, re.M)
    line = re.search(r"--> rules:(\d+)", report)
    return (f"line {line[1]}: " if line else "") + (cause[1] if cause else report.partition("\n")[0])[:300].rstrip(".")
