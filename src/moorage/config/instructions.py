"""The base instructions: `instructions`, or the file that `model_instructions_file` names."""

from moorage.config.layers import read_file
from moorage.config.table import Table
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ClientContext
from moorage.files.text import decode_text

_FILE_KEY = "model_instructions_file"


def base_instructions(root: Table, client: ClientContext, warnings: list[str]) -> str | None:
    """Gives the stronger layer's instructions. Within one layer the file wins, as in Codex."""
    written = root.text("instructions")
    if not (root.text(_FILE_KEY) or "").strip() or root.rank("instructions") > root.rank(_FILE_KEY):
        return written
    path = root.path(_FILE_KEY, client)
    try:
        if text := decode_text(read_file(path) or b"", path).strip():
            return text
        problem = f"{path} is missing or empty. Write the instructions there."
    except ConfigError as error:
        problem = str(error)
    # Raising would cost the hub its servers, for the sake of a file that only threads use.
    warnings.append(f"{root.where(_FILE_KEY)} is left out. {problem}")
    return written
