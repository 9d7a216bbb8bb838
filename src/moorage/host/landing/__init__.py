"""Bringing the work in a thread's worktree into the main checkout's branch."""
