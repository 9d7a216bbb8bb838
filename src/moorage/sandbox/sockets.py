"""Keeps the unix sockets of a command under bubblewrap to its thread's temporary directory.

Landlock can do that from version 9 on. It forbids mounts, so it has to be applied between bwrap and the command. Perl
makes the calls there in about a millisecond, where starting Python would double the cost of every command.
"""

import os
import re
import sys
from collections.abc import Sequence

PERL = "/usr/bin/perl"
FIRST_ABI = 9
_FIRST_LINUX = [7, 1]
ASK_FOR_ABI = (PERL, "-fe", "exit syscall(444, 0, 0, 1)")
"""A command whose exit code is the version of the kernel's Landlock, or 255 if it has none."""
QUIET = "PERL_SKIP_LOCALE_INIT"
"""A variable without which Perl complains of a missing locale."""

# Any ruleset forbids renaming across directories unless it grants that. The last word of its attributes shuts out
# abstract sockets.
_SCRIPT = r"""
sub fail { print STDERR "moorage: $_[0]: $!\n"; exit $_[1] }
($make, $rename, $connect) = (1 << 9, 1 << 13, 1 << 16);
$ruleset = syscall(444, $attributes = pack("Q3", $make | $rename | $connect, 0, 1), 24, 0);
for (["/", $rename], [shift, $make | $connect]) {
    sysopen(my $directory, $_->[0], 0x200000) or fail($_->[0], 125);
    syscall(445, $ruleset, 1, $rule = pack("Ql", $_->[1], fileno $directory), 0) and fail("Landlock", 125);
}
syscall(446, $ruleset, 0) and fail("Landlock", 125);
delete $ENV{PERL_SKIP_LOCALE_INIT};
$SIG{INT} = $SIG{QUIT} = "DEFAULT";
exec { $ARGV[0] } @ARGV or fail($ARGV[0], $! == 2 ? 127 : 126);
"""


def briefing() -> str:
    """What the model is told of unix sockets. It goes by the kernel's version, so that no backend need be tried."""
    version = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
    if sys.platform != "linux" or version < _FIRST_LINUX:
        return "No unix socket works in the sandbox, so neither do Docker, ssh-agent and Python's forkserver."
    return (
        "In the sandbox, unix sockets work at most in $TMPDIR, so Docker and ssh-agent are out of reach. Nothing can "
        "be mounted, so a tool that makes a sandbox of its own, such as bwrap, may fail."
    )


def only_in(directory: str, argv: Sequence[str]) -> list[str]:
    """The command line that runs `argv` with sockets in `directory` alone, and with Ctrl-C no longer ignored."""
    return [PERL, "-fe", _SCRIPT, "--", directory, *argv]
