"""Which kind of file system a path is on."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

MOUNTS = "/proc/self/mounts"

_NETWORK = re.compile(r"nfs\d?|cifs|smb\w*|afs|ceph|lustre|gpfs|beegfs|9p|fuse\.(sshfs|glusterfs|ceph\S*|rclone)")


@lru_cache(maxsize=4)
def network_file_system(path: Path) -> str | None:
    """Names the file system of a path if other machines may share it. Only Linux has the list that tells."""
    real, kind, depth = Path(os.path.realpath(path)), "", 0
    with suppress(OSError), open(MOUNTS, "rb") as mounts:
        for line in mounts:
            _, spelt, its_kind, *_ = line.split(b" ")
            point = Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), spelt)))
            if len(point.parts) >= depth and real.is_relative_to(point):
                kind, depth = os.fsdecode(its_kind), len(point.parts)
    return kind if _NETWORK.fullmatch(kind) else None
