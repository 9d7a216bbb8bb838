"""`moorage completion SHELL`, and the answers to the scripts that it prints.

A script sends the line up to the cursor on stdin, since it may hold a secret, and bash adds the part that it will
replace. The answer is `files`, `directories` or `words`, and then a word on each line, in the form that shell reads.
"""

import os
import re
import sys
from argparse import Namespace

from moorage.cli.commands.completion.words import complete
from moorage.cli.ui.terminal import one_line

_SCRIPTS = {
    "bash": r"""_moorage() {
    local kind word
    COMPREPLY=()
    {
        read -r kind
        while IFS= read -r word; do COMPREPLY+=("$word"); done
    } < <(printf '%s\0%s' "${COMP_LINE:0:COMP_POINT}" "$2" | command moorage __complete bash 2>/dev/null)
    case $kind in
        files) compopt -o default ;;
        directories) compopt -o dirnames ;;
    esac 2>/dev/null
}
complete -F _moorage moorage
""",
    "zsh": r"""#compdef moorage
_moorage() {
    local line="${words[1,CURRENT-1]} $QIPREFIX$PREFIX"
    local -a found
    found=("${(@f)$(print -rn -- "$line" | command moorage __complete zsh 2>/dev/null)}")
    case $found[1] in
        files) compset -P 1 '--*='; _files ;;
        directories) compset -P 1 '--*='; _files -/ ;;
        words) shift found; _describe -V moorage found ;;
    esac
}
if [[ $funcstack[1] == _moorage ]]; then
    _moorage "$@"
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
    compdef _moorage moorage
fi
""",
    "fish": r"""function __moorage_complete
    set -l found (printf %s (commandline -cp | string collect) | command moorage __complete fish 2>/dev/null)
    set -l token (commandline -ct)
    switch "$found[1]"
        case files
            complete -C "__moorage_any_file $token"
        case directories
            complete -C "__moorage_any_file $token" | string match -er '/$'
        case words
            string join \n -- $found[2..]
    end
end
complete -c moorage -e
complete -c moorage -f -k -a '(__moorage_complete)'
""",
}
_LONGEST_LINE = 1 << 20
_REDIRECTION = re.compile(r"[\d&]?(<|>>?)")


def run(options: Namespace) -> int:
    print(_SCRIPTS[options.shell], end="")
    return 0


def answer(shell: str) -> int:
    """Answers one request of a completion script, as the top of this module describes."""
    line, _, replaced = os.fsdecode(sys.stdin.buffer.read(_LONGEST_LINE)).partition("\0")
    words, quote = split(line)
    while len(words) > 1 and re.match(r"\w+=", words[0]):
        del words[0]
    is_redirected = _REDIRECTION.match(words[-1]) or _REDIRECTION.fullmatch("".join(words[-2:-1]))
    found = "files" if is_redirected else complete(words[1:-1], words[-1])
    if isinstance(found, str):
        print(found)
        return 0
    kept = len(words[-1]) - len(split(quote + replaced)[0][-1])  # bash takes a word to begin after = or :
    print("words")
    for word, text in found.items():
        if shell == "bash":
            print(_for_bash(word[kept:], quote))
        elif shell == "zsh":
            print(":".join(re.sub(r"[\\:]", r"\\\g<0>", each) for each in (word, one_line(text, 80)) if each))
        else:
            print(f"{word}\t{one_line(text, 80)}")
    return 0


def split(line: str) -> tuple[list[str], str]:
    """Splits a line as a shell would, and returns its words and the quote that is still open.

    The words come without their quoting, and the last may be empty.
    """
    words, quote, is_escaped, is_begun = [""], "", False, False
    for each in line:
        if is_escaped:
            words[-1] += "" if each == "\n" else f"\\{each}" if quote and each not in '$`"\\' else each
            is_escaped = False
        elif each == "\\" and quote != "'":
            is_escaped = True
        elif each == quote or (not quote and each in "'\""):
            quote = "" if quote else each
        elif quote or each not in " \t\n":
            words[-1] += each
        else:
            words += [""] * is_begun
            is_begun = False
            continue
        is_begun = True
    return words, quote


def _for_bash(word: str, quote: str) -> str:
    """Quotes a word for bash, which unlike the others puts a word on the line as it gets it."""
    if quote == "'":
        return word.replace("'", r"'\''")
    if quote:
        return re.sub(r'[$`"\\]', r"\\\g<0>", word).replace("!", r'"\!"')
    return re.sub(r"[^\w./,+%-]", r"\\\g<0>", word)
