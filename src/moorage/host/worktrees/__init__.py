"""The life of a worktree with its threads. What it is to git and to the sandbox is in `sandbox/worktree`."""
