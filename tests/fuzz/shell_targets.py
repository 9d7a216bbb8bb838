"""Command lines, as the rules read them."""

from contextlib import suppress

from fuzz.target import target, text_of

from moorage.shell.parts import parts_of
from moorage.shell.prefixes import rule_prefixes
from moorage.shell.survey import TooIntricateError, commands_in


@target(
    "cd a && git commit -m \"$(cat <<'E'\nit's\nE\n)\" 2>&1 | tail -1",
    "a <<-'E' >/dev/null || b 'c d' e\\ f\n\tg\n\tE\nh",
    "for a in $(b `c`); do env -u D sudo --user e sh -ec 'f ${g:-$((1<<2))}' <(h); done # i",
)
def shell_line(data):
    """Whatever a rule could allow, a rule that forbids it finds too."""
    line = text_of(data)
    rule_prefixes(line)
    with suppress(TooIntricateError):
        found = commands_in(line)
        for part in parts_of(line) or ():
            assert part.argv in found or (part.argv[0] in (each[0] for each in found) and "$(" in line)
