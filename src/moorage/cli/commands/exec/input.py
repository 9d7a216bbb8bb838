"""What `moorage exec` reads before its turn: the prompt, what is piped in, and a schema."""

import json
import os
import select
import stat
import sys
from contextlib import suppress
from glob import glob

from moorage.cli.ui.terminal import remark
from moorage.client.conversation import Message
from moorage.domain.errors import InvalidInputError
from moorage.files.text import decode_exactly, decode_text

MAX_PROMPT_BYTES = 8 << 20
MAX_SCHEMA_BYTES = 1 << 20
_FIRST_BYTE_SECONDS = 0.25
_SILENCE_SECONDS = 5
_SHELLS = ("bash", "busybox", "dash", "ksh", "sh", "zsh")
_FORKED_ONLY = 0x40
"""Linux's PF_FORKNOEXEC, which marks a subshell."""


def read_prompt(words: list[str], *, adds_stdin: bool) -> str:
    """Returns the prompt that the words give, or else stdin. With `adds_stdin`, piped text follows the words."""
    if words and words != ["-"]:
        prompt = " ".join(words)
        if adds_stdin and _is_meant_for_us() and (piped := _read_stdin(may_stay_open=True)).strip():
            prompt += "\n\n<stdin>\n" + piped.removesuffix("\n") + "\n</stdin>"
    else:
        prompt = "" if sys.stdin.isatty() and not words else _read_stdin(may_stay_open=False)
    if not prompt.strip():
        raise InvalidInputError('There is no prompt. Run moorage exec "PROMPT", or pipe one in.')
    return prompt


def read_schema(path: str) -> Message:
    from moorage.config.jsonc import to_plain_json

    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"Cannot read the schema {path}: {error.strerror}.") from None
    if len(data) > MAX_SCHEMA_BYTES:
        raise InvalidInputError(f"The schema {path} is over {MAX_SCHEMA_BYTES >> 20} MiB. Make it smaller.")
    text = decode_text(data, f"The schema {path}")
    try:
        schema = json.loads(to_plain_json(text), strict=False)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"The schema {path} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise InvalidInputError(f'The schema {path} must be a JSON object, such as {{"type": "object"}}.')
    return schema


def _read_stdin(*, may_stay_open: bool) -> str:
    data, patience = bytearray(), _FIRST_BYTE_SECONDS if may_stay_open else None
    while len(data) <= MAX_PROMPT_BYTES:
        if not select.select([0], [], [], patience)[0]:
            if not _is_in_pipeline():
                remark("warning: stdin is open but silent, so moorage stopped waiting. Close it, or add </dev/null.")
                break
            remark("Waiting for the rest of stdin.")
            patience = None
            continue
        try:
            chunk = os.read(0, 1 << 16)
        except OSError:  # as under nohup, which opens it for writing
            break
        if not chunk:
            break
        data += chunk
        patience = patience and _SILENCE_SECONDS
    if len(data) > MAX_PROMPT_BYTES:
        raise InvalidInputError(f"The prompt is over {MAX_PROMPT_BYTES >> 20} MiB. Name the file in it instead.")
    return decode_exactly(bytes(data), "The piped input")  # a diff may be about its carriage returns


def _is_meant_for_us() -> bool:
    """Says whether stdin is this command's to read.

    In `while read x; do moorage exec "$x"; done`, the rest of stdin is the loop's.
    """
    if sys.stdin.isatty():
        return False
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            return os.lseek(0, 0, os.SEEK_CUR) == 0
        if stat.S_ISFIFO(os.fstat(0).st_mode) and _feeds_a_shell_block():
            remark("warning: stdin is the calling shell's, so it is left unread. Add </dev/null, or `cat |` to use it.")
            return False
    return True


def _feeds_a_shell_block() -> bool:
    """Says whether a shell gave the pipe to several commands, and did not just inherit it. Raises OSError."""
    pid = os.getppid()
    while os.readlink(f"/proc/{pid}/fd/0") == os.readlink("/proc/self/fd/0"):
        name, (parent, flags) = os.path.basename(os.readlink(f"/proc/{pid}/exe")), _parent_and_flags(f"/proc/{pid}")
        # Bash keeps its own stdin as descriptor 10 during `done < <(...)`.
        if name in _SHELLS and (flags & _FORKED_ONLY or (name == "bash" and os.path.exists(f"/proc/{pid}/fd/10"))):
            return True
        pid = parent
    return False


def _parent_and_flags(process: str) -> tuple[int, int]:
    with open(f"{process}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
    return int(fields[1]), int(fields[6])


def _is_in_pipeline() -> bool:
    """Says whether a sibling writes to stdin. The shell waits for that one anyway, so waiting hangs nobody."""
    for output in glob("/proc/[0-9]*/fd/1"):
        with suppress(OSError):
            if os.readlink(output) == os.readlink("/proc/self/fd/0"):
                parent, _ = _parent_and_flags(output.removesuffix("/fd/1"))
                if parent == os.getppid() and output != f"/proc/{os.getpid()}/fd/1":
                    return True
    return bool(select.select([0], [], [], 0)[0])  # it may have ended meanwhile
