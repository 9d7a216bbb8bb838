"""What `exec` says of a hook that has ended."""

from typing import Any


def hook_remark(run: dict[str, Any]) -> str | None:
    """Gives a line for a hook that failed, blocked or warned. What is meant for the model is left out."""
    said = " ".join(entry["text"] for entry in run["entries"] if entry["kind"] != "context")
    return f"hook {run['eventName']} {run['status']}: {said}" if said else None
