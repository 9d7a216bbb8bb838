"""What `--version` prints."""

import os
import sys

from moorage import __version__
from moorage.domain.versions import CODEX_VERSION


def version_line() -> str:
    """Under the name `codex` it begins as Codex's does, since some clients start only if they read that."""
    own = f"moorage {__version__}"
    return f"codex-cli {CODEX_VERSION} ({own})" if os.path.basename(sys.argv[0]) == "codex" else own
